// How a rank asks others for pieces in one update, and whom it has lost. Not thread-safe.
#pragma once

#include <map>
#include <optional>
#include <string_view>

#include "base/function_ref.h"
#include "transport/pieces/puller.h"

namespace rollcast {

struct Source {
  int rank;
  const transport::Contact* contact;
  transport::PieceKey key;
};

class Line {
 public:
  // `host` is ours. It and the puller must outlive the line.
  Line(transport::Puller& puller, bool is_ucx, std::string_view host)
      : puller_(&puller), is_ucx_(is_ucx), host_(host) {}

  transport::Puller& puller() const { return *puller_; }
  std::string_view transport() const { return is_ucx_ ? "ucx" : "zmq"; }

  // What is asked for. Its `tag` comes back with the answer.
  struct Request {
    std::size_t tag;
    std::string_view tensor;  // For an error.
    FunctionRef<std::optional<Source>(std::size_t attempt)> source_for;
    transport::Body details;
  };

  // Asks the first source that is not lost, and advances `attempt` to it. If there is none, it
  // throws why the last one failed.
  void ask(const Request& request, std::size_t& attempt, std::optional<Error> last_failure);

  // Names the source in the error that an answer had.
  Error blame(const Source& source, const Error& error, bool is_lost);

 private:
  transport::Puller* puller_;
  bool is_ucx_;
  std::string_view host_;
  std::map<const transport::Contact*, Error> lost_;
};

}  // namespace rollcast
