// Pulls one update's pieces from other hosts into a ring of slots, on a thread of its own.
//
// Each piece is checked against its digest. One that a source cannot give is asked of the next.
// From its arrival until its slot is reused, it can be pulled onward. Thread-safe.
#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include "transport/pieces/piece_server.h"
#include "transport/wait.h"
#include "update/line.h"
#include "update/routes.h"

namespace rollcast {

// One being loaded, one being filled, and one that the next host may still be reading.
inline constexpr std::size_t kSlots = 3;

class Feed {
 public:
  struct Piece {
    std::size_t tensor;
    std::size_t begin;  // Within the tensor.
    std::size_t bytes;
    std::size_t turn;    // Which filling of a slot it belongs to. The slot is `turn % kSlots`.
    std::size_t offset;  // Within the slot.
  };

  // What these refer to must outlive the feed.
  struct Setup {
    const Catalog& catalog;
    const Routes& routes;
    Line line;
    std::array<std::span<std::byte>, kSlots> slots;
    std::function<void()> on_arrival;
  };

  Feed(Setup setup, std::vector<Piece> pieces);  // In the order of the catalog.

  void start();

  // Returns when the turn's slot is full. Turns are awaited and released in order.
  void await(std::size_t turn, const transport::Wait& wait);
  void release(std::size_t turn);

  // For the next host. The key's offset is in the layout of the catalog's manifest.
  transport::PieceLookup find(const transport::PieceKey& key);

 private:
  void run(const std::stop_token& stop);
  bool may_ask_for(const Piece& piece);
  std::optional<Source> source_for(const Piece& piece, std::size_t attempt) const;
  void ask(std::size_t index, std::optional<Error> last_failure);
  void accept(transport::Puller::Answer answer);
  std::uint64_t position_of(const Piece& piece) const;
  std::span<std::byte> memory_of(const Piece& piece) const;

  Setup setup_;
  std::vector<Piece> pieces_;

  // The thread's own.
  std::map<std::size_t, std::size_t> attempts_;  // For each piece that has been asked for.
  std::size_t bytes_asked_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<bool> arrived_;
  std::vector<std::size_t> missing_;  // For each turn.
  std::size_t released_ = 0;
  std::size_t overwritten_ = 0;  // Turns before this one are gone.
  std::exception_ptr failure_;
  std::jthread thread_;
};

}  // namespace rollcast
