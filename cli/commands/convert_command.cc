#include <algorithm>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/commands/commands.h"
#include "cli/flags/tensor_pattern.h"
#include "cli/terminal/figures.h"
#include "cli/terminal/progress_bar.h"
#include "cli/terminal/table.h"
#include "coordinator/convert/convert.h"
#include "coordinator/convert/output.h"
#include "engine/base/join.h"
#include "engine/base/lower_case.h"
#include "engine/base/size_text.h"
#include "engine/quant/encode/encode.h"
#include "proto/transport/log.h"

namespace shoal::cli {
namespace {

using hub::ConvertedTensor;

std::string type_name(WeightType type) { return std::string(type_info(type).name); }

WeightType parse_type(const std::string& text) {
  std::vector<std::string> names;
  for (const WeightType type : encodable_types()) names.push_back(lower_case(type_name(type)));
  return encodable_types()[parse_choice(lower_case(text), names)];
}

hub::TypeOverride parse_override(const std::string& text) {
  const size_t equals = text.rfind('=');
  if (equals == 0 || equals == std::string::npos) {
    fail("expected PATTERN=TYPE, such as ffn_down=q6_k, not '", text, "'");
  }
  const std::string pattern = text.substr(0, equals);
  return {pattern, compile_tensor_pattern(pattern), parse_type(text.substr(equals + 1))};
}

void declare_types(Flags& flags, hub::ConvertOptions& options) {
  std::vector<std::string> mixes;
  for (const hub::Mix& mix : hub::kMixes) mixes.push_back(lower_case(mix.name));
  flags.group("Types (of the flags for single matrices, the first here that applies wins)");
  flags.add({.names = "--outtype",
             .value_name = "MIX",
             .help = "One of " + join(mixes),
             .default_text = "f16",
             .set = [&options, mixes](const std::string& text) {
               options.type = hub::kMixes[parse_choice(lower_case(text), mixes)].type;
             }});
  hub::Recipe& recipe = options.recipe;
  const auto type = [&](const char* names, std::optional<WeightType>& target, const char* help) {
    flags.add({.names = names,
               .value_name = "TYPE",
               .help = help,
               .set = [&target](const std::string& text) { target = parse_type(text); }});
  };
  type("--token-embedding-type", recipe.embedding_type, "The embedding's type, such as q8_0");
  type("--output-tensor-type", recipe.output_type, "The output head's, tied or not");
  flags.add({.kind = Flags::Kind::kRepeated,
             .names = "--tensor-type",
             .value_name = "PATTERN=TYPE",
             .help = "That of matrices whose names match a regular expression; may be repeated",
             .set = [&recipe](const std::string& text) {
               recipe.overrides.push_back(parse_override(text));
             }});
  flags.toggle("--pure", recipe.pure, "Give all other matrices the mix's main type");
  flags.toggle("--allow-requantize", options.allow_requantize,
               "Accept a quantized source, whose error the new one adds to");
}

void log_surprises(const std::vector<ConvertedTensor>& tensors) {
  std::map<std::pair<WeightType, WeightType>, int> widened;
  for (const ConvertedTensor& tensor : tensors) {
    if (tensor.type != tensor.wanted_type) ++widened[{tensor.wanted_type, tensor.type}];
  }
  for (const auto& [types, count] : widened) {
    log_info(type_name(types.second), " stands in for ", type_name(types.first), " in ", count,
             " of the matrices, whose rows are no multiple of ",
             type_info(types.first).block_values);
  }
  if (const auto count = std::ranges::count_if(tensors, &ConvertedTensor::is_requantized)) {
    log_warning("quantized a second time, and so worse than from the original weights: ", count,
                " of the matrices");
  }
}

void log_unweighed(const std::vector<ConvertedTensor>& tensors, bool has_matrix) {
  // Without a matrix, only the types under three bits suffer much.
  const auto count = std::ranges::count_if(tensors, [&](const ConvertedTensor& tensor) {
    const uint64_t bits_under = has_matrix ? 8 : 3;
    return !tensor.is_weighed && tensor.type != tensor.source_type &&
           8 * tensor.bytes() < bits_under * tensor.values;
  });
  if (count == 0) return;
  if (has_matrix) return log_info("the importance matrix lacks ", count, " of the matrices");
  log_warning("under three bits a weight, and far better with --imatrix: ", count,
              " of the matrices");
}

void print_as_json(const std::filesystem::path& output, const hub::Conversion& conversion) {
  nlohmann::ordered_json report = {{"path", output.string()},
                                   {"bytes", conversion.file_bytes},
                                   {"bits_per_weight", conversion.bits_per_weight()}};
  for (const ConvertedTensor& tensor : conversion.tensors) {
    report["tensors"].push_back(
        {{"name", tensor.name}, {"type", type_name(tensor.type)}, {"bytes", tensor.bytes()}});
  }
  print_json(std::cout, report);
}

void print_dry_run(const std::filesystem::path& output, const hub::Conversion& conversion) {
  std::vector<std::vector<std::string>> rows = {{"TENSOR", "TYPE", "SIZE"}};
  for (const ConvertedTensor& tensor : conversion.tensors) {
    rows.push_back(
        {tensor.name, type_name(tensor.type), size_text(static_cast<double>(tensor.bytes()))});
  }
  print_table(std::cout, rows);
  std::cout << '\n'
            << output.string() << " would take "
            << size_text(static_cast<double>(conversion.file_bytes)) << " ("
            << conversion.file_bytes << " bytes), at " << decimal(conversion.bits_per_weight(), 2)
            << " bits a weight.\n";
}

}  // namespace

void convert_command(Flags& flags) {
  std::string operand;
  std::filesystem::path output;
  hub::ConvertOptions options;
  std::filesystem::path imatrix;
  bool json = false;
  flags.operand("MODEL", operand,
                "A GGUF file, or a Hugging Face folder: config.json, safetensors, tokenizer.json");
  flags.value("-o,--outfile", "FILE", output, "Where to write it; NAME-MIX.gguf if not given");
  flags.value("--model-name", "NAME", options.name, "The model's name; the source's if not given");
  flags.toggle("--dry-run", options.dry_run, "Only print each tensor's type, and the file's size");
  flags.count("-t,--threads", options.threads, 0, "Threads to encode on (default: all there are)");
  flags.value("--imatrix", "FILE", imatrix,
              "An importance matrix, for closer rounding where it counts");
  flags.json(json);
  declare_types(flags, options);
  flags.example("shoal convert Qwen3.5-2B --outtype q4_k_m");
  flags.example("shoal convert BF16.gguf --outtype q6_k --tensor-type _exps=q4_k --dry-run");
  flags.example("shoal convert ~/runs/final -o tuned.gguf --model-name tuned");
  flags.parse();
  if (operand.empty()) fail("name the folder or file to convert; see `shoal convert --help`");

  const std::filesystem::path source = parse_path(operand);
  if (output.empty() || std::filesystem::is_directory(output)) {
    const std::filesystem::path name =
        options.name.empty() ? hub::source_name(source) : options.name;
    output /= concat(name.filename().string(), '-', hub::mix_of(options.type).name, ".gguf");
    // From NAME-Q4_K_M.gguf comes NAME-F16.gguf, which may well be the original that it was made
    // of.
    if (std::filesystem::is_regular_file(source) && !options.dry_run) hub::refuse_if_taken(output);
  }
  std::optional<hub::ImportanceMatrix> importance;
  if (!imatrix.empty())
    options.importance = &importance.emplace(hub::ImportanceMatrix::read(imatrix));
  const hub::Conversion conversion = [&] {
    ProgressBar bar;
    const std::string label = output.filename();
    options.progress = [&](uint64_t done, uint64_t total) { bar.update(label, done, total); };
    return hub::convert(source, output, options);
  }();
  log_surprises(conversion.tensors);
  log_unweighed(conversion.tensors, importance.has_value());
  if (json) {
    print_as_json(output, conversion);
  } else if (options.dry_run) {
    print_dry_run(output, conversion);
  } else {
    std::cout << output.string() << '\n';
  }
}

}  // namespace shoal::cli
