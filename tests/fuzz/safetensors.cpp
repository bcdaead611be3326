#include "checkpoint/safetensors.h"

#include "target.h"

namespace rollcast::fuzz {

std::vector<Bytes> seeds() {
  WireWriter file;
  file.put_text(
      R"({"__metadata__":{"format":"pt"},"a":{"dtype":"BF16","shape":[2,2],"data_offsets":[0,8]},)"
      R"("b\u00e9":{"dtype":"F4","shape":[16],"data_offsets":[8,16]},)"
      R"("c":{"dtype":"I64","shape":[0],"data_offsets":[16,16]}}  )");
  for (const std::uint64_t word : {1U, 2U}) file.put(word);
  return {file.take()};
}

void consume(std::span<const std::byte> input) {
  const std::string_view file = as_text(input);
  const std::size_t header = safetensors::header_size(file.substr(0, 64), file.size());
  std::size_t covered = safetensors::kLengthBytes + header;
  require(covered <= file.size());
  for (const StoredTensor& tensor :
       safetensors::parse_header(file.substr(safetensors::kLengthBytes, header), file.size())) {
    require(tensor.offset <= file.size() && tensor.bytes <= file.size() - tensor.offset);
    require(tensor.bytes == byte_size(tensor.dtype, tensor.shape));
    covered += tensor.bytes;
  }
  require(covered == file.size());
}

}  // namespace rollcast::fuzz
