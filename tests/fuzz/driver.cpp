// libFuzzer's entry points.
#include <filesystem>

#include "base/file.h"
#include "target.h"

// The last argument is the corpus folder, which gets the seeds.
extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  using namespace rollcast;
  const std::filesystem::path corpus = (*argv)[*argc - 1];
  if (!std::filesystem::is_directory(corpus)) return 0;
  for (int i = 0; const Bytes& seed : fuzz::seeds()) {
    if (!seed.empty()) fuzz::consume(seed);  // A seed that is refused would teach nothing.
    write_private_file(corpus / fmt::format("seed-{}", i++), fuzz::as_text(seed));
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace rollcast;
  try {
    if (size > 0) fuzz::consume(std::as_bytes(std::span(data, size)));
  } catch (const Error& error) {
    fuzz::require(error.code() != Code::internal && is_utf8(error.what()));
  }
  return 0;
}
