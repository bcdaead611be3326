// The routes that need the model. docs/server.md lists their fields.
#pragma once

#include "serve/routes/http_server.h"
#include "serve/service.h"

namespace rollcast::serve {

using Route = Response (*)(Service& service, std::string_view body, const Client& client);

// generate.cpp
Response generate(Service& service, std::string_view body, const Client& client);

// completions.cpp
Response completions(Service& service, std::string_view body, const Client& client);

// control.cpp
Response health(Service& service, std::string_view body, const Client& client);
Response model_info(Service& service, std::string_view body, const Client& client);
Response update_weights_from_ipc(Service& service, std::string_view body, const Client& client);
Response weights_checker(Service& service, std::string_view body, const Client& client);

}  // namespace rollcast::serve
