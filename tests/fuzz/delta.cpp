// A delta's header, its index, and the code of a piece; and that any change survives the codec.
#include "checkpoint/delta/codec.h"
#include "checkpoint/delta/index.h"
#include "target.h"

namespace rollcast::fuzz {
namespace {

using namespace delta;

// Tags from kCode on also pick a type, and those from kChange on do so again.
enum Tag : std::uint8_t { kHeader = 0, kIndex = 1, kCode = 2, kChange = kCode + kDTypeCount };

Bytes old_values() {
  Bytes values(2408);
  for (std::uint32_t state = 1; std::byte& byte : values) {
    state = state * 1'664'525 + 1'013'904'223;
    byte = static_cast<std::byte>(state >> 24);
  }
  return values;
}

// Each three bytes give a place, and what is added there.
Bytes changed(Bytes values, std::span<const std::byte> edits) {
  for (WireReader in(edits); edits.size() >= 3; edits = edits.subspan(3)) {
    std::byte& byte = values[in.get<std::uint16_t>() % values.size()];
    byte = static_cast<std::byte>(static_cast<int>(byte) + in.get<std::uint8_t>());
  }
  return values;
}

void consume_index(std::span<const std::byte> wire) {
  const Index index = Index::parse(wire);
  require(std::ranges::equal(index.serialize(), wire));
  const Header header = Header::of({}, index, wire);
  const std::size_t end = Header::kBytes + header.code_bytes;
  require(Header::parse(header.serialize(), end + wire.size()) == header);
  for (const NewFile& file : Index::parse(wire, header).files) {
    require(("/" + file.name + "/").find("/../") == std::string::npos &&
            !file.name.starts_with('/'));
    for (const Part& part : file.parts) {
      require(part.pieces.size() == pieces_in(part.bytes()));
      for (const CodedPiece& piece : part.pieces)
        require(piece.code_offset + piece.code_bytes <= end);
    }
  }
}

}  // namespace

std::vector<Bytes> seeds() {
  const Index index{{{"a/model.safetensors",
                      {{false, false, "", DType::u8, {8}, {{{}, 8}}},
                       {true, true, "w", DType::bf16, {4, 6}, {{{Digest{}, {}}, 9}}}}},
                     {"tokenizer.json", {{false, true, "", DType::u8, {70}, {{{Digest{}, {}}}}}}}}};
  const Bytes wire = index.serialize();
  std::vector<Bytes> all = {
      tagged(kIndex, wire),
      tagged(kHeader, Header{.code_bytes = 17, .index_bytes = 7}.serialize())};
  const Bytes edits = as_bytes("ab\1cd\377ef\2gh\200ij\1kl\1mn\7");
  for (int type = 0; type < kDTypeCount; ++type) {
    const Bytes code = encode(static_cast<DType>(type), old_values(), changed(old_values(), edits));
    all.push_back(tagged(kCode + type, code));
    all.push_back(tagged(kChange + type, edits));
  }
  return all;
}

void consume(std::span<const std::byte> input) {
  static const Bytes before = old_values();
  const auto tag = static_cast<int>(input[0]);
  const auto rest = input.subspan(1);
  if (tag == kIndex) return consume_index(rest);
  if (tag == kHeader) {
    const auto head = rest.first(std::min(rest.size(), Header::kBytes));
    return require(std::ranges::equal(Header::parse(head, 100).serialize(), head));
  }
  const auto dtype = static_cast<DType>((tag - kCode) % kDTypeCount);
  Bytes values = before;
  if (tag < kChange) return decode(dtype, rest, values);
  const Bytes after = changed(before, rest);
  try {
    decode(dtype, encode(dtype, before, after), values);
  } catch (const Error&) {
    require(false);
  }
  require(values == after);
}

}  // namespace rollcast::fuzz
