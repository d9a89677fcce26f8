find_package(CURL REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(spdlog REQUIRED)
find_package(tomlplusplus REQUIRED)
pkg_check_modules(libedit REQUIRED IMPORTED_TARGET libedit)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)

shoal_library(shoal_terminal
  SOURCES terminal/cluster_progress.cc terminal/figures.cc terminal/line_editor.cc
          terminal/logging.cc terminal/progress_bar.cc terminal/table.cc terminal/terminal.cc
  PUBLIC nlohmann_json::nlohmann_json shoal_cluster
  PRIVATE PkgConfig::libedit shoal_telemetry spdlog::spdlog)

shoal_library(shoal_process
  SOURCES process/devices.cc process/local_workers.cc process/loopback_names.cc
          process/service_notice.cc process/stop_signal.cc process/supervisor.cc
          process/tuning_record.cc process/worker_probes.cc
  PUBLIC shoal_http shoal_worker
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::systemd shoal_check shoal_telemetry)

shoal_library(shoal_flags
  SOURCES flags/cluster_flags.cc flags/config_file.cc flags/described_workers.cc
          flags/draft_flags.cc flags/fault_flags.cc flags/fetch_model.cc flags/flag_sources.cc
          flags/flags.cc flags/help_text.cc flags/http_flags.cc flags/link_flags.cc
          flags/gpu_flags.cc
          flags/llama_flags.cc flags/llama_options.cc flags/model_flags.cc
          flags/models_folder.cc flags/offload_flags.cc flags/reply_flags.cc flags/rope_flags.cc
          flags/sampling_flags.cc flags/served_models.cc flags/tensor_pattern.cc flags/text_file.cc
          flags/values.cc
  PUBLIC shoal_cluster shoal_gateway shoal_process
  PRIVATE shoal_hub shoal_terminal shoal_tls tomlplusplus::tomlplusplus)

shoal_library(shoal_client
  SOURCES client/chat_prompt.cc client/conversation.cc client/gateway_client.cc
          client/piped_input.cc client/status_report.cc
  PUBLIC shoal_flags
  PRIVATE CURL::libcurl shoal_terminal)

shoal_library(shoal_commands
  SOURCES commands/bench.cc commands/bench_command.cc commands/certificate_authority.cc
          commands/certs_command.cc commands/chat_command.cc commands/convert_command.cc
          commands/doctor_command.cc commands/examination.cc commands/fit_command.cc
          commands/fit_report.cc commands/listing.cc commands/own_workers.cc
          commands/perplexity_command.cc
          commands/plan_command.cc commands/plan_inputs.cc commands/plan_report.cc
          commands/pull_command.cc commands/serve_command.cc commands/status_command.cc
          commands/store.cc commands/store_commands.cc commands/text_tokens.cc commands/worker_command.cc
  PUBLIC shoal_flags
  PRIVATE shoal_client shoal_convert shoal_fit shoal_hub shoal_quality shoal_terminal shoal_tls
          shoal_visit shoal_weight_store shoal_weight_transfer spdlog::spdlog)

# The GPU tests link this with an emulator too.
add_library(shoal_program OBJECT main.cc)
target_link_libraries(shoal_program PRIVATE shoal_commands spdlog::spdlog)
target_compile_definitions(shoal_program PRIVATE SHOAL_VERSION="${PROJECT_VERSION}")

add_executable(shoal)
target_link_libraries(shoal PRIVATE shoal_program)
set_target_properties(shoal PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
