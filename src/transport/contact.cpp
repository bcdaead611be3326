#include "transport/contact.h"

#include "base/random.h"

namespace rollcast::transport {

Secret Secret::fresh() { return {fresh_random(), fresh_random()}; }

void Contact::put(WireWriter& out) const {
  for (const std::string* text : {&host, &lender, &zmq, &ucx}) out.put_text(*text);
  secret.put(out);
}

Contact Contact::get(WireReader& in) {
  return {in.get_text(limits::kNameBytes), in.get_text(limits::kNameBytes),
          in.get_text(limits::kNameBytes), in.get_text(limits::kAddressBytes), Secret::get(in)};
}

}  // namespace rollcast::transport
