// A library that is loaded at run time, and stays loaded. Thread-safe.
#pragma once

#include <string>

namespace rollcast {

class SharedLibrary {
 public:
  // `file` is a soname, so a copy that the process already has, such as torch's, is the one used.
  // `what` names the library for users: "the NVIDIA driver".
  SharedLibrary(std::string file, const std::string& what);

  void* find(const char* symbol) const;  // Null if it has none.

  // Throws if it has none.
  template <typename Function>
  void load(const char* symbol, Function*& function) const {
    function = reinterpret_cast<Function*>(require(symbol));
  }

 private:
  void* require(const char* symbol) const;

  std::string file_;
  void* handle_;
};

// For a list of functions, `X(a) X(b)`: pointers with their names and types, and loading those
// from a SharedLibrary called `library`.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define ROLLCAST_DECLARE_FUNCTION(name) decltype(&::name) name = nullptr;
#define ROLLCAST_LOAD_FUNCTION(name) library.load(#name, this->name);

}  // namespace rollcast
