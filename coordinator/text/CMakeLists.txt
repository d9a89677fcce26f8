find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

shoal_library(shoal_text
  SOURCES chat/chat_template.cc calls/code_tracker.cc tokenizer/composition.cc chat/effort.cc chat/late_system_turns.cc
          marked_text.cc chat/marker_scanner.cc tokenizer/merges.cc chat/messages.cc tokenizer/pre_tokenizer.cc
          chat/probed_template.cc chat/reply_parser.cc chat/stop_filter.cc tokenizer/tokenizer.cc utf8.cc tokenizer/vocabulary.cc
          calls/call_grammar.cc calls/call_run.cc calls/json_call_reader.cc calls/json_mender.cc
          calls/parameter_types.cc chat/plain_tool_turns.cc chat/tool_results.cc
          dialects/dialect.cc dialects/llama3.cc dialects/qwen_json.cc dialects/qwen_xml.cc
          jinja/arguments.cc jinja/evaluator.cc jinja/expression_parser.cc jinja/filters.cc
          jinja/functions.cc jinja/json_input.cc jinja/lexer.cc jinja/methods.cc jinja/operators.cc
          jinja/parser.cc jinja/predicates.cc jinja/printing.cc jinja/scope.cc jinja/strings.cc
          jinja/template.cc jinja/value.cc
  PUBLIC shoal_gguf nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::PCRE2 PkgConfig::utf8proc)
