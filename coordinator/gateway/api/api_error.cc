#include "coordinator/gateway/api/api_error.h"

#include <spdlog/spdlog.h>

#include <exception>
#include <new>
#include <nlohmann/json.hpp>
#include <typeinfo>

#include "coordinator/gateway/api/json.h"

namespace shoal::gateway {
namespace {

const char* openai_error_type(unsigned status) {
  if (status == 401) return "authentication_error";
  if (status == 403) return "permission_error";
  if (status == 404) return "not_found_error";
  if (status == 429) return "rate_limit_error";
  if (status == 503) return "unavailable_error";
  return status < 500 ? "invalid_request_error" : "server_error";
}

}  // namespace

std::string ApiError::json() const {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return serialize({{"error",
                     {{"message", message},
                      {"type", openai_error_type(status)},
                      {"param", or_null(param)},
                      {"code", or_null(code)}}}});
}

ApiError current_error() {
  try {
    throw;
  } catch (const ApiError& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {.status = 503,
            .message =
                "the server ran out of memory for this request; its --request-memory may be more "
                "than it has",
            .code = "out_of_memory"};
  } catch (const std::exception& error) {
    // Its message may quote the prompt, so only the client gets that.
    spdlog::error("a request failed with an unexpected {}", typeid(error).name());
    return {.status = 500, .message = error.what()};
  }
}

}  // namespace shoal::gateway
