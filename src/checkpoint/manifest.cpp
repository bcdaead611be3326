#include "rollcast/manifest.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/text.h"
#include "base/wire.h"

namespace rollcast {
namespace {

constexpr std::uint32_t kMagic = 0x464d4352;  // "RCMF"
constexpr std::uint16_t kVersion = 1;

// Returns where the entry ends.
std::size_t check(const ManifestEntry& entry) {
  if (entry.name.size() > limits::kNameBytes) {
    fail(Code::limit_exceeded, "its name has {} bytes; the limit is {}", entry.name.size(),
         limits::kNameBytes);
  }
  byte_size(entry.dtype, entry.shape);
  if (!Slice::whole(entry.shape).contains(entry.slice)) {
    fail(Code::invalid_argument, "a slice of {} at {} does not lie within its shape {}",
         to_string(entry.slice.extents), to_string(entry.slice.offsets), to_string(entry.shape));
  }
  if (bits_of(entry.dtype) < 8 && !entry.is_whole()) {
    fail(Code::unsupported, "{} values are packed, and cannot be sliced", name_of(entry.dtype));
  }
  if (entry.offset > limits::kTensorBytes) {
    fail(Code::limit_exceeded, "it starts at byte {}; the limit is {}", entry.offset,
         limits::kTensorBytes);
  }
  return entry.offset + entry.bytes();
}

std::size_t checked_end(const ManifestEntry& entry) {
  return within([&] { return "tensor " + quote(entry.name); }, [&] { return check(entry); });
}

}  // namespace

Manifest::Manifest(std::vector<ManifestEntry> entries)
    : entries_(std::make_shared<const std::vector<ManifestEntry>>(std::move(entries))) {
  if (entries_->size() > limits::kTensors) {
    fail(Code::limit_exceeded, "there are {} tensors; the limit is {}", entries_->size(),
         limits::kTensors);
  }
  std::unordered_set<std::string_view> wholes(entries_->size());
  std::set<std::pair<std::string_view, Slice>> slices;
  for (const ManifestEntry& entry : *entries_) {
    store_bytes_ = std::max(store_bytes_, checked_end(entry));
    if (entry.is_whole() ? !wholes.insert(entry.name).second
                         : !slices.emplace(entry.name, entry.slice).second) {
      fail(Code::invalid_argument, "tensor {} is given twice", quote(entry.name));
    }
  }
}

Manifest Manifest::lay_out(std::vector<ManifestEntry> entries) {
  std::size_t end = 0;
  for (ManifestEntry& entry : entries) {
    entry.offset = aligned(end);
    end = checked_end(entry);
  }
  return Manifest(std::move(entries));
}

Manifest Manifest::parse(std::span<const std::byte> wire) {
  WireReader reader(wire);
  if (reader.get<std::uint32_t>() != kMagic) fail(Code::corrupt, "this is not a manifest");
  if (const auto version = reader.get<std::uint16_t>(); version != kVersion) {
    fail(Code::unsupported, "the manifest has version {}, and this Rollcast reads {}", version,
         kVersion);
  }
  std::vector<ManifestEntry> entries = reader.get_list(limits::kTensors, [&] {
    return ManifestEntry{.name = reader.get_text(limits::kNameBytes),
                         .dtype = reader.get_up_to(static_cast<DType>(kDTypeCount - 1)),
                         .shape = reader.get_shape(),
                         .slice = reader.get_slice(),
                         .offset = reader.get<std::uint64_t>()};
  });
  reader.expect_end();
  return Manifest(std::move(entries));
}

std::vector<std::byte> Manifest::serialize() const {
  WireWriter writer;
  writer.put(kMagic);
  writer.put(kVersion);
  writer.put_list(entries(), [&](const ManifestEntry& entry) {
    writer.put_text(entry.name);
    writer.put(entry.dtype);
    writer.put_shape(entry.shape);
    writer.put_slice(entry.slice);
    writer.put<std::uint64_t>(entry.offset);
  });
  return writer.take();
}

}  // namespace rollcast
