#include <iostream>

#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "coordinator/hub/convert/convert.h"

namespace shoal::cli {

void convert_command(Flags& flags) {
  std::string folder;
  std::filesystem::path output;
  hub::ConvertOptions options;
  flags.operand("FOLDER", folder, "A Hugging Face model: config.json, safetensors, tokenizer.json");
  flags.value("-o,--outfile", "FILE", output, "Where to write it; NAME-TYPE.gguf if not given");
  flags.choice("--outtype", options.type,
               {{"f16", WeightType::kF16}, {"q8_0", WeightType::kQ8_0}, {"f32", WeightType::kF32}},
               "The type of the matrices");
  flags.value("--model-name", "NAME", options.name, "The model's name; the folder's if not given");
  flags.example("shoal convert Qwen3.5-2B --outtype q8_0");
  flags.example("shoal convert ~/runs/final -o tuned.gguf --model-name tuned");
  flags.parse();
  if (folder.empty()) fail("name the folder to convert; see `shoal convert --help`");

  const std::filesystem::path source = parse_path(folder);
  if (output.empty() || std::filesystem::is_directory(output)) {
    const std::filesystem::path name =
        options.name.empty() ? hub::checkpoint_name(source) : options.name;
    output /= concat(name.filename().string(), '-', type_info(options.type).name, ".gguf");
  }
  {
    ProgressBar bar;
    const std::string label = output.filename();
    options.progress = [&](uint64_t done, uint64_t total) { bar.update(label, done, total); };
    hub::convert(source, output, options);
  }
  std::cout << output.string() << '\n';
}

}  // namespace shoal::cli
