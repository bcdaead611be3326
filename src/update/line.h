// How a rank asks others for pieces in one update, and whom it has lost. Not thread-safe.
#pragma once

#include <map>
#include <optional>
#include <string_view>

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

  // Says instead why the source was lost, if it was.
  std::optional<Error> ask(const Source& source, std::size_t tag, transport::Body details = {});

  // Names the source in the error that an answer had.
  Error blame(const Source& source, const Error& error, bool is_lost);

 private:
  transport::Puller* puller_;
  bool is_ucx_;
  std::string_view host_;
  std::map<const transport::Contact*, Error> lost_;
};

}  // namespace rollcast
