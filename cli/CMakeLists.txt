find_package(CURL REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)

# Nothing here is on a hot path, and it compiles in half the time.
add_compile_options(-O0)

shoal_library(shoal_flags
  SOURCES flags/config_file.cc flags/flag_sources.cc flags/flags.cc flags/help_text.cc flags/llama_flags.cc flags/llama_options.cc
          terminal/logging.cc terminal/table.cc terminal/terminal.cc flags/text_file.cc flags/values.cc
  PUBLIC shoal_base
  PRIVATE nlohmann_json::nlohmann_json shoal_text spdlog::spdlog tomlplusplus::tomlplusplus)

shoal_library(shoal_local_workers SOURCES process/local_workers.cc process/supervisor.cc PUBLIC shoal_worker)
shoal_library(shoal_fetch_model SOURCES flags/fetch_model.cc terminal/progress_bar.cc
  PUBLIC shoal_hub PRIVATE shoal_flags shoal_proto)
shoal_library(shoal_cluster_progress SOURCES terminal/cluster_progress.cc
  PUBLIC shoal_cluster shoal_fetch_model)
shoal_library(shoal_bench SOURCES commands/bench.cc PUBLIC shoal_scheduler)

# The GPU tests link these with an emulator too.
add_library(shoal_program OBJECT
  commands/bench_command.cc
  commands/certificate_authority.cc
  commands/certs_command.cc
  commands/chat_command.cc
  client/chat_prompt.cc
  flags/cluster_flags.cc
  client/conversation.cc
  commands/convert_command.cc
  flags/described_workers.cc
  process/devices.cc
  commands/doctor_command.cc
  flags/draft_flags.cc
  commands/examination.cc
  flags/fault_flags.cc
  terminal/figures.cc
  client/gateway_client.cc
  flags/http_flags.cc
  terminal/line_editor.cc
  flags/link_flags.cc
  process/loopback_names.cc
  main.cc
  flags/model_flags.cc
  flags/offload_flags.cc
  commands/own_workers.cc
  commands/perplexity_command.cc
  client/piped_input.cc
  commands/plan_command.cc
  commands/plan_report.cc
  commands/pull_command.cc
  flags/reply_flags.cc
  flags/sampling_flags.cc
  commands/serve_command.cc
  process/service_notice.cc
  commands/status_command.cc
  client/status_report.cc
  process/stop_signal.cc
  flags/tensor_pattern.cc
  commands/worker_command.cc
  process/worker_probes.cc
)
target_link_libraries(shoal_program PRIVATE
  CURL::libcurl
  nlohmann_json::nlohmann_json
  PkgConfig::libedit
  PkgConfig::systemd
  shoal_bench
  shoal_check
  shoal_cluster
  shoal_cluster_progress
  shoal_convert
  shoal_fetch_model
  shoal_flags
  shoal_gateway
  shoal_local_workers
  shoal_quality
  shoal_tls
  spdlog::spdlog
)
set_source_files_properties(main.cc PROPERTIES COMPILE_DEFINITIONS SHOAL_VERSION="${PROJECT_VERSION}")

# Of the copies of an inline function the linker keeps the first. These come first so that a request
# is not parsed by this folder's unoptimised copies.
add_executable(shoal $<TARGET_OBJECTS:shoal_text> $<TARGET_OBJECTS:shoal_apis>)
target_link_libraries(shoal PRIVATE shoal_program)
set_target_properties(shoal PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
