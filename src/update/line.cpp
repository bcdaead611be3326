#include "update/line.h"

namespace rollcast {

std::optional<Error> Line::ask(const Source& source, std::size_t tag, transport::Body details) {
  if (const auto lost = lost_.find(source.contact); lost != lost_.end()) return lost->second;
  const transport::Contact& contact = *source.contact;
  puller_->ask(is_ucx_ ? contact.ucx : contact.zmq, contact.secret, source.key, tag,
               std::move(details));
  return std::nullopt;
}

Error Line::blame(const Source& source, const Error& error, bool is_lost) {
  const std::string& address = source.contact->zmq;
  const bool is_on_loopback = is_lost && error.code() == Code::unavailable &&
                              source.contact->host != host_ &&
                              (address.starts_with("127.") || address.starts_with("[::1]"));
  const Error named(
      error.code(),
      fmt::format("rank {} at {}: {}{}", source.rank, quote(address), error.what(),
                  is_on_loopback ? " (to serve other hosts, it needs ROLLCAST_INTERFACE)" : ""));
  if (is_lost) lost_.emplace(source.contact, named);
  return named;
}

}  // namespace rollcast
