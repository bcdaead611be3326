// What `diff` and `patch` tell their caller about a delta.
#pragma once

#include "base/hex.h"
#include "checkpoint/delta/index.h"
#include "rollcast/delta.h"

namespace rollcast::delta {

inline DeltaReport report_of(const Header& header, const Index& index) {
  DeltaReport report{.base = to_hex(header.base),
                     .result = to_hex(header.result),
                     .delta_bytes = Header::kBytes + header.code_bytes + header.index_bytes};
  for (const NewFile& file : index.files) {
    for (const Part& part : file.parts) {
      report.tensors += part.is_tensor ? 1 : 0;
      report.bytes += part.bytes();
      for (std::size_t i = 0; const CodedPiece& piece : part.pieces) {
        if (piece.code_bytes == part.bytes_of_piece(i++)) report.whole_bytes += piece.code_bytes;
      }
    }
  }
  return report;
}

}  // namespace rollcast::delta
