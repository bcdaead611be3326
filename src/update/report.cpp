#include "update/report.h"

#include <algorithm>
#include <bit>

#include "transport/wait.h"

namespace rollcast {
namespace {

// Calls `visit` with each field, so that writing and reading cannot disagree.
template <typename Visit>
void for_each_field_of(UpdateReport& report, Visit visit) {
  for (auto* count : {&report.tensors, &report.bytes, &report.network_bytes, &report.saved_bytes}) {
    visit(*count);
  }
  for (auto* text : {&report.transport, &report.delivery}) visit(*text);
  for (auto* time : {&report.total, &report.paused}) visit(*time);
  for (transport::Seconds& time : report.phases) visit(time);
  visit(report.stages);
}

}  // namespace

void put_report(WireWriter& out, UpdateReport report) {
  for_each_field_of(report, [&]<typename T>(const T& field) {
    if constexpr (std::is_same_v<T, std::string>) {
      out.put_text(field);
    } else if constexpr (std::is_same_v<T, transport::Seconds>) {
      out.put(std::bit_cast<std::uint64_t>(field.count()));
    } else {
      out.put(field);
    }
  });
}

UpdateReport get_report(WireReader& in) {
  UpdateReport report;
  for_each_field_of(report, [&]<typename T>(T& field) {
    if constexpr (std::is_same_v<T, std::string>) {
      field = in.get_text(limits::kNameBytes);
    } else if constexpr (std::is_same_v<T, transport::Seconds>) {
      field = T(std::bit_cast<double>(in.get<std::uint64_t>()));
    } else {
      field = in.get<T>();
    }
  });
  return report;
}

void merge_reports(UpdateReport& own, std::span<const Bytes> all) {
  own.network_bytes = own.saved_bytes = 0;
  for (const Bytes& said : all) {
    WireReader in(said);
    const UpdateReport other = get_report(in);
    own.tensors = std::max(own.tensors, other.tensors);
    own.bytes = std::max(own.bytes, other.bytes);
    own.network_bytes += other.network_bytes;
    own.saved_bytes += other.saved_bytes;
    own.paused = std::max(own.paused, other.paused);
    own.transport = std::max(own.transport, other.transport);
  }
}

}  // namespace rollcast
