// `dump_checkpoint PATH` prints what Rollcast reads there, as JSON: {name: [dtype, shape, bytes]}.
#include "base/json.h"
#include "rollcast/checkpoint.h"

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  using namespace rollcast;
  if (argc != 2) return 2;
  try {
    const Checkpoint checkpoint = Checkpoint::open(argv[1]);
    Json all;
    for (const StoredTensor& tensor : checkpoint.tensors()) {
      std::vector<std::uint8_t> bytes(tensor.bytes);
      checkpoint.read(tensor, 0, std::as_writable_bytes(std::span(bytes)));
      all[tensor.name] = {name_of(tensor.dtype), tensor.shape, bytes};
    }
    fmt::print("{}\n", to_text(all));
    return 0;
  } catch (const Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
