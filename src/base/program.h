// Asking another program a question, with no shell and a bounded wait. Thread-safe.
#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace rollcast {

// What `command`, a program on the PATH and its arguments, writes to its output and its errors.
// Throws Code::not_found if there is no such program, Code::timeout after killing one that is late,
// and Code::unavailable if it reports failure.
std::string output_of(std::vector<std::string> command, std::chrono::milliseconds patience);

}  // namespace rollcast
