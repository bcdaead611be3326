// JSON and server-sent events over HTTP, with a thread for each connection.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/json.h"

namespace rollcast::serve {

// The other end of a request.
struct Client {
  std::function<bool()> is_gone;
  std::function<void(const Json& event)> send;  // Only within a stream.
};

struct Response {
  Json body;
  int status = 200;
  // If set, it runs in place of `body`. "[DONE]" follows, after an error event if it throws.
  std::function<void(const Client&)> stream;
};

// An Error that it throws becomes a status and {"error": {"message", "type", "code"}}.
using Handler = std::function<Response(std::string_view body, const Client&)>;

class HttpServer {
 public:
  // Binds at once, so that a taken port is known before anything slow. Port 0 picks a free one.
  HttpServer(const std::string& host, int port);
  ~HttpServer();  // Waits for the handlers that are running.

  const std::string& url() const { return url_; }

  void get(const std::string& path, Handler handler);
  void post(const std::string& path, Handler handler);

  // After the last route is added.
  void start();

 private:
  struct State;

  std::string url_;
  std::unique_ptr<State> state_;
};

}  // namespace rollcast::serve
