#include <iostream>
#include <string>

#include "cli/commands/commands.h"
#include "cli/flags/fetch_model.h"

namespace shoal::cli {

void pull_command(Flags& flags) {
  std::string operand;
  std::string flag;
  HubFlags hub;
  flags.operand("REPO[:QUANT]", operand, "A model on huggingface.co");
  flags.value("-hf,-hfr,--hf-repo", "REPO[:QUANT]", flag, "The same, as `shoal serve` takes it");
  hub.declare(flags, [] { return true; });
  flags.example("shoal pull OnlyTextLLMs/Qwen3.5-2B-OnlyText-GGUF:Q4_K_M");
  flags.example("shoal serve -m \"$(shoal pull HuggingFaceTB/SmolLM2-135M-Instruct:F16)\"");
  flags.parse();

  const std::string& reference = operand.empty() ? flag : operand;
  if (reference.empty()) fail("name the model to download: shoal pull OWNER/REPO[:QUANT]");
  std::cout << hub.fetch_model_or_named_head(reference).string() << '\n';
}

}  // namespace shoal::cli
