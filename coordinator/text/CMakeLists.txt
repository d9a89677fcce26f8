find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(PCRE2 REQUIRED IMPORTED_TARGET GLOBAL libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

shoal_library(shoal_text
  SOURCES marked_text.cc utf8.cc
          jinja/arguments.cc jinja/evaluator.cc jinja/expression_parser.cc jinja/filters.cc
          jinja/functions.cc jinja/json_input.cc jinja/lexer.cc jinja/methods.cc jinja/operators.cc
          jinja/parser.cc jinja/predicates.cc jinja/printing.cc jinja/scope.cc jinja/strings.cc
          jinja/template.cc jinja/value.cc
          calls/call_grammar.cc calls/code_tracker.cc calls/element_call_reader.cc
          calls/element_grammar.cc calls/json_call_reader.cc calls/json_mender.cc
          calls/parameter_types.cc
          dialects/deepseek.cc dialects/dialect.cc dialects/glm.cc dialects/granite.cc
          dialects/harmony.cc dialects/llama3.cc dialects/minimax.cc dialects/qwen_json.cc
          dialects/qwen_xml.cc
          tokenizer/composition.cc tokenizer/merges.cc tokenizer/pre_tokenizer.cc
          tokenizer/tokenizer.cc tokenizer/vocabulary.cc tokenizer/word_piece.cc
          chat/call_run.cc chat/chat_template.cc chat/effort.cc chat/harmony_parser.cc
          chat/harmony_turns.cc chat/late_system_turns.cc chat/marker_scanner.cc chat/messages.cc
          chat/plain_tool_turns.cc chat/probed_template.cc chat/reply_parser.cc chat/stop_filter.cc
          chat/tag_parser.cc chat/tool_results.cc
  PUBLIC shoal_gguf nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::PCRE2 PkgConfig::utf8proc)

# Each folder is a unit. Dialects all name their parts alike, so each of them is compiled alone.
set_target_properties(shoal_text PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(folder calls chat jinja tokenizer)
  file(GLOB sources ${folder}/*.cc)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()
