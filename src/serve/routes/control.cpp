// SGLang's routes for watching and updating the server.
#include "serve/routes/routes.h"

namespace rollcast::serve {
namespace {

// Control routes answer {success, message}, with status 400 on failure.
template <typename Action>
Response control(std::string_view body, Action action) {
  try {
    const Json json = parse_json(body);
    Json reply = action(Fields(json, "the request"));
    reply["success"] = true;
    return {.body = std::move(reply)};
  } catch (...) {
    return {.body = {{"success", false}, {"message", current_error().what()}}, .status = 400};
  }
}

}  // namespace

Response health(Service& service, std::string_view /*body*/, const Client& /*client*/) {
  service.engine.check_serving();
  return {.body = Json::object()};
}

Response model_info(Service& service, std::string_view /*body*/, const Client& /*client*/) {
  const ModelConfig& config = service.model->config();
  const std::optional<std::string> version = service.engine.weight_version();
  return {.body = {{"model_path", service.options.served_model_name},
                   {"model_type", name_of(config.architecture)},
                   {"is_generation", true},
                   {"weight_version", version ? Json(*version) : Json()},
                   {"dtype", name_of(config.dtype)},
                   {"context_length", service.engine.capacity().sequence_tokens},
                   {"device_key", service.updater.device_key()},
                   {"sampling_backend", name_of(service.backend)}}};
}

Response update_weights_from_ipc(Service& service, std::string_view body,
                                 const Client& /*client*/) {
  return control(body, [&](const Fields& fields) -> Json {
    const Fields addresses(fields.at("zmq_handles"), "'zmq_handles'");
    ZmqHandles handles;
    for (const auto& [key, address] : addresses.json().items())
      handles.emplace_back(key, as<std::string>(address, key));
    const std::string version =
        service.updater.update(handles, fields.get<std::string>("weight_version", ""));
    return {{"message", "the weights are updated"}, {"weight_version", version}};
  });
}

Response weights_checker(Service& service, std::string_view body, const Client& /*client*/) {
  return control(body, [&](const Fields& fields) -> Json {
    if (const auto action = fields.get<std::string>("action"); action != "checksum") {
      fail(Code::unsupported, "the action {} is not supported; there is only 'checksum'",
           quote(action));
    }
    const Engine::Pause pause(service.engine);
    return {{"message", "XXH3-128 of each live tensor"},
            {"checksums", service.model->weights().checksums()}};
  });
}

}  // namespace rollcast::serve
