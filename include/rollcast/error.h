// The one exception that Rollcast throws for bad input and for failures around it.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace rollcast {

// The kind of failure. It decides Python's exception class and the HTTP status.
// The values travel between processes: append, never renumber.
enum class Code : std::uint8_t {
  invalid_argument,
  not_found,
  corrupt,         // A file or message breaks its own format.
  shape_mismatch,  // A checkpoint does not fit the model.
  unsupported,
  limit_exceeded,
  unavailable,  // A peer, port or device cannot be used now.
  timeout,
  cancelled,
  out_of_memory,
  permission_denied,
  internal,  // The system, a library or a caller's callback failed.
};

std::string_view name_of(Code code);

class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}

  Code code() const noexcept { return code_; }

 private:
  Code code_;
};

}  // namespace rollcast
