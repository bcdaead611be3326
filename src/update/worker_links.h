// A rank's conversations with its workers, all in step, for one update. Not thread-safe.
#pragma once

#include <optional>
#include <vector>

#include "transport/channel.h"
#include "update/messages.h"

namespace rollcast {

class WorkerLinks {
 public:
  explicit WorkerLinks(const std::vector<std::string>& device_keys);

  bool empty() const { return links_.empty(); }
  ZmqHandles handles() const;

  void connect(const transport::Wait& wait);

  // Returns the tensors that any worker wants, in order.
  std::vector<std::size_t> offer(const Offer& offer, const transport::Wait& wait);
  std::size_t most_bytes_wanted() const { return most_bytes_wanted_; }

  // Returns the memory's number.
  std::uint32_t stage(const MemoryHandle& handle, bool reused, const transport::Wait& wait);

  void pause(const transport::Wait& wait);
  void load(const protocol::Load& load, const transport::Wait& wait);
  void commit(const transport::Wait& wait);

  // Throws if a worker has failed or gone. Call it in every wait, whatever that is for.
  void check();

  void abort(const Error& error) noexcept;

  // Whether any worker may have written. A worker that fails says so itself.
  bool touched() const;

 private:
  struct Link {
    std::string key;
    transport::Channel channel;
    std::vector<bool> wanted;
    std::optional<protocol::Message> reply;
    bool is_asked = true;  // A Hello comes first.
    bool touched = false;
    bool is_done = false;
  };

  template <typename Body>
  void about(const Link& link, const transport::Wait& wait, Body body);
  void ask(Link& link, const protocol::Message& message, const transport::Wait& wait);
  void receive(Link& link, const transport::Wait& wait);
  template <typename Expected>
  Expected answer(Link& link, const transport::Wait& wait);
  void ask_all(const protocol::Message& message, const transport::Wait& wait);
  void await_acks(const transport::Wait& wait);

  std::vector<Link> links_;
  const Link* awaited_ = nullptr;
  std::uint32_t memories_ = 0;
  std::size_t most_bytes_wanted_ = 0;
};

}  // namespace rollcast
