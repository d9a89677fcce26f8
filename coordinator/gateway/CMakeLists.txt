find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog REQUIRED)

add_subdirectory(http)
add_subdirectory(page)
shoal_library(shoal_access
  SOURCES access.cc queue_limit.cc
  PUBLIC shoal_http
  PRIVATE OpenSSL::Crypto shoal_channels)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS openapi.json)
file(READ openapi.json OPENAPI_JSON)
configure_file(openapi.cc.in openapi.cc @ONLY)

# From a request's body to tokens, and from tokens to a reply. It needs no server.
shoal_library(shoal_apis
  SOURCES absent_features.cc api_error.cc block_format.cc boundaries.cc chat_fields.cc
          chat_request.cc common_fields.cc content.cc json.cc lazy_text.cc sampling_fields.cc
          spelling.cc text_prompts.cc
          anthropic/messages_format.cc anthropic/messages_request.cc
          llama/completion.cc llama/text_tasks.cc
          openai/choices_format.cc openai/choices_request.cc openai/responses_format.cc
          openai/responses_request.cc
  PUBLIC nlohmann_json::nlohmann_json shoal_grammar shoal_sampling shoal_text
  PRIVATE spdlog::spdlog)

shoal_library(shoal_gateway
  SOURCES drain.cc gateway.cc metrics.cc replier.cc reports.cc request_log.cc request_memory.cc
          ${CMAKE_CURRENT_BINARY_DIR}/openapi.cc
  PUBLIC shoal_access shoal_apis
  PRIVATE prometheus-cpp::core shoal_page spdlog::spdlog)
# These templates compile much faster so, and a request costs microseconds either way.
target_compile_options(shoal_gateway PRIVATE -O1)
target_compile_options(shoal_apis PRIVATE -O1)
