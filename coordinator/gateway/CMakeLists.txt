find_package(CURL REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog REQUIRED)

add_subdirectory(http)
add_subdirectory(page)

# From a request's body to tokens, and from tokens to a reply. It needs no server.
shoal_library(shoal_api
  SOURCES api/absent_features.cc api/api_error.cc api/block_format.cc api/boundaries.cc
          api/chat_fields.cc api/chat_request.cc api/common_fields.cc api/content.cc api/json.cc
          api/lazy_text.cc api/sampling_fields.cc api/spelling.cc api/summary_request.cc
          api/text_prompts.cc
          api/anthropic/messages_format.cc api/anthropic/messages_request.cc api/llama/completion.cc
          api/llama/rerank.cc api/llama/text_tasks.cc api/ollama/ollama_format.cc
          api/ollama/ollama_request.cc api/openai/choices_format.cc api/openai/choices_request.cc
          api/openai/embeddings.cc
          api/openai/responses_format.cc api/openai/responses_request.cc
  PUBLIC nlohmann_json::nlohmann_json shoal_grammar shoal_sampling shoal_text
  PRIVATE OpenSSL::Crypto spdlog::spdlog)

shoal_library(shoal_telemetry
  SOURCES telemetry/metrics.cc telemetry/ollama_reports.cc telemetry/reports.cc
          telemetry/request_log.cc
  PUBLIC shoal_api shoal_http
  PRIVATE prometheus-cpp::core shoal_page shoal_planner spdlog::spdlog)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS openapi.json)
file(READ openapi.json OPENAPI_JSON)
configure_file(openapi.cc.in openapi.cc @ONLY)

shoal_library(shoal_gateway
  SOURCES catalog.cc dispatcher.cc drain.cc gateway.cc queue_limit.cc replier.cc reporter.cc
          request_memory.cc summariser.cc ${CMAKE_CURRENT_BINARY_DIR}/openapi.cc
  PUBLIC shoal_api shoal_http shoal_telemetry
  PRIVATE CURL::libcurl shoal_page spdlog::spdlog)
