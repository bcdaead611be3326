#include "push/http_client.h"

#include <httplib.h>

#include "base/fail.h"
#include "base/limits.h"
#include "base/text.h"
#include "transport/address.h"

namespace rollcast {

HttpClient::HttpClient(const Endpoint& endpoint)
    : url_(endpoint.url), uds_(endpoint.uds), api_key_(endpoint.api_key) {
  const std::string_view url = url_;
  if (printable(api_key_, api_key_.size()) != api_key_) {
    fail(Code::invalid_argument, "the API key has characters that a header cannot");
  }
  const auto refuse = [&](std::string_view why) {
    fail(Code::invalid_argument, "the endpoint {} {}; expected one like http://127.0.0.1:30000",
         quote(url), why);
  };
  std::string_view rest = url;
  if (rest.starts_with("http://")) rest.remove_prefix(7);
  if (rest.find("://") != std::string_view::npos) refuse("is not plain HTTP");
  if (printable(rest, rest.size()) != rest || rest.find_first_of(" #@") != std::string_view::npos) {
    refuse("has more than a host, a port, a path and a query");
  }
  if (const std::size_t mark = rest.find('?'); mark != std::string_view::npos) {
    query_ = rest.substr(mark + 1);
    rest = rest.substr(0, mark);
  }
  while (rest.ends_with('/')) rest.remove_suffix(1);
  if (const std::size_t slash = rest.find('/'); slash != std::string_view::npos) {
    prefix_ = rest.substr(slash);
    rest = rest.substr(0, slash);
  }
  const auto [host, port] =
      within("the endpoint " + quote(url), [&] { return transport::HostPort::parse(rest, port_); });
  if (port == 0) refuse("has a bad port");
  host_ = host;
  port_ = port;
}

std::string HttpClient::identity() const {
  if (!uds_.empty()) return std::filesystem::absolute(uds_).lexically_normal().native() + prefix_;
  const std::string address = transport::resolve(host_);
  return fmt::format("{}:{}{}", transport::is_on_this_host(address) ? "" : address, port_, prefix_);
}

HttpReply HttpClient::get(std::string_view path, const Patience& patience) const {
  return call(path, nullptr, patience);
}

HttpReply HttpClient::post(std::string_view path, const Json& body,
                           const Patience& patience) const {
  return call(path, &body, patience);
}

// Control routes answer {success, message}, and some engines report failure with status 200.
Json HttpClient::successful(std::string_view path, const HttpReply& reply) const {
  Json body;
  try {
    body = parse_json(reply.body);
  } catch (const Error&) {
    body = nullptr;  // A proxy's page, or plain text.
  }
  const bool refused = body.is_object() && body.value("success", Json(true)) != true;
  if (reply.status == 200 && !refused) return body;
  const bool explained = body.is_object() && body["message"].is_string();
  const bool unauthorized = reply.status == 401 || reply.status == 403;
  Code code = reply.status == 404 ? Code::not_found : Code::unavailable;
  if (unauthorized) code = Code::permission_denied;
  fail(code, "{} answered {}{}with status {}: {}{}", url_, path, path.empty() ? "" : " ",
       reply.status,
       explained ? printable(body["message"].get<std::string>(), limits::kErrorTextBytes)
                 : printable(reply.body, 1000),
       unauthorized ? "; give its admin API key" : "");
}

HttpReply HttpClient::call(std::string_view path, const Json* body,
                           const Patience& patience) const {
  const auto& [timeout, stop] = patience;
  if (stop.stop_requested()) fail(Code::cancelled, "the call to {} is no longer wanted", url_);
  // The library counts milliseconds in an int.
  const auto limit = std::chrono::ceil<std::chrono::milliseconds>(
      std::min<std::chrono::duration<double>>(timeout, std::chrono::milliseconds(INT_MAX)));
  httplib::Client client(uds_.empty() ? host_ : uds_, port_);
  if (!uds_.empty()) client.set_address_family(AF_UNIX);
  if (!api_key_.empty()) client.set_bearer_token_auth(api_key_);
  client.set_connection_timeout(std::min<std::chrono::milliseconds>(limit, limits::kPromptReply));
  client.set_read_timeout(limit);
  client.set_max_timeout(limit);
  client.set_tcp_nodelay(uds_.empty());
  const std::stop_callback on_stop(stop, [&] { client.stop(); });

  const auto start = std::chrono::steady_clock::now();
  std::string target = prefix_.empty() && path.empty() ? "/" : prefix_ + std::string(path);
  if (!query_.empty()) target += (path.find('?') == std::string_view::npos ? "?" : "&") + query_;
  const httplib::Result result = body != nullptr
                                     ? client.Post(target, to_text(*body), "application/json")
                                     : client.Get(target);
  if (result) return {result->status, result->body};
  if (std::chrono::steady_clock::now() - start >= limit * 0.99) {
    fail(Code::timeout, "{} did not answer {} within {} s", url_, path, timeout.count());
  }
  if (result.error() == httplib::Error::Connection) {
    fail(Code::unavailable, "cannot reach {}; is the server running, and is that its address?",
         uds_.empty() ? url_ : quote(uds_));
  }
  fail(Code::unavailable, "no answer from {} to {}: {}", url_, path,
       httplib::to_string(result.error()));
}

}  // namespace rollcast
