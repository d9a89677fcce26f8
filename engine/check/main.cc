// shoal-gpu-check: checks and times one GPU, in stages, and reports what it finds.
#include <getopt.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>

#include "engine/backend/gpu/visible_gpus.h"
#include "engine/base/error.h"
#include "engine/base/join.h"
#include "engine/check/made_up_model.h"
#include "engine/check/step_counts.h"
#include "engine/check/visit_report.h"
#include "engine/model/layout.h"

namespace shoal::check {
namespace {

constexpr char kUsage[] =
    R"(usage: shoal-gpu-check [OPTIONS] [2B|27B|35B-A3B|122B-A10B|MODEL.gguf [GPU]]
Checks and times a GPU (the first is 0), on made-up weights with the shapes of that Qwen3.5
model, or of that file. The default is 2B on GPU 0. It goes on after a failure, and then
exits with 1.

  --json            Print one JSON report, and the progress on standard error
  --only STAGE,...  Of versions, start-up, widths, graphs, model, tuning, types, kernels, steps
  --types TYPE,...  Check only these types of weights, such as Q4_K
  --limit SECONDS   End a stage that takes longer (default: 300)
  --longest-step N  Time steps of up to N tokens, also after 4 N others (default: 2048)
  --timed-bytes N   What each type's products read (default: 268435456)
  --count           Only count a step's kernels, blocks and waits, which needs no GPU
)";

struct Options : VisitPlan {
  bool json = false;
  bool count = false;
};

uint32_t parse_number(std::string_view what, std::string_view text, uint32_t least, uint32_t most) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < least || number > most) {
    fail(what, " must be a whole number from ", least, " to ", most, ", not '", text, "'");
  }
  return number;
}

// Those of `all` that a list with commas names.
template <typename Item>
std::vector<Item> parse_choices(const std::string& list, std::span<const Item> all,
                                const auto& name_of) {
  std::vector<Item> chosen;
  std::istringstream words(list + ",");
  for (std::string word; std::getline(words, word, ',');) {
    const auto found = std::ranges::find(all, word, name_of);
    if (found == all.end()) fail("'", word, "' is none of ", join(all, name_of));
    chosen.push_back(*found);
  }
  return chosen;
}

// Nothing if the arguments do not follow the usage.
std::optional<Options> parse_options(int count, char** words) {
  constexpr option kOptions[] = {{"json", no_argument, nullptr, 'j'},
                                 {"only", required_argument, nullptr, 'o'},
                                 {"types", required_argument, nullptr, 't'},
                                 {"limit", required_argument, nullptr, 'l'},
                                 {"longest-step", required_argument, nullptr, 's'},
                                 {"timed-bytes", required_argument, nullptr, 'b'},
                                 {"count", no_argument, nullptr, 'c'},
                                 {}};
  const auto name_of_type = [](WeightType type) { return std::string_view(type_info(type).name); };
  Options options;
  Visit& visit = options.visit;
  while (true) {
    const int letter = getopt_long(count, words, "", kOptions, nullptr);
    if (letter == -1) break;
    switch (letter) {
      case 'j':
        options.json = true;
        break;
      case 'o':
        options.stages = parse_choices(optarg, visit_stages(), &VisitStage::name);
        break;
      case 't':
        visit.types = parse_choices(optarg, supported_types(), name_of_type);
        break;
      case 'l':
        options.limit = std::chrono::seconds(parse_number("--limit", optarg, 1, 86400));
        break;
      case 's':
        visit.longest_step = parse_number("--longest-step", optarg, 1, 16384);
        break;
      case 'b':
        visit.timed_bytes = parse_number("--timed-bytes", optarg, 1, UINT32_MAX);
        break;
      case 'c':
        options.count = true;
        break;
      default:
        return std::nullopt;
    }
  }
  const std::span<char*> operands(words + optind, words + count);
  if (operands.size() > 2) return std::nullopt;
  if (!operands.empty()) options.shapes = operands[0];
  if (operands.size() == 2) visit.gpu = parse_number("a GPU's number", operands[1], 0, 9999);
  if (options.shapes.ends_with(".gguf")) {
    visit.config = read_layout(gguf::File(options.shapes)).config;
    options.shapes = visit.config.architecture;
  } else {
    visit.config = real_shapes(options.shapes);
  }
  return options;
}

void print_counts(const Options& options, std::ostream& text) {
  const StepCounts counts = count_step(options.visit.config);
  Findings(text,
           [&](const std::string& json) {
             if (options.json) std::cout << json << '\n';
           })
      .add({{"shapes", options.shapes},
            {"kernels_per_step", counts.kernels},
            {"kernels_per_layer", 1.0 * counts.kernels / options.visit.config.layers()},
            {"graphs_per_token", counts.graphs},
            {"host_waits_per_token", counts.host_waits},
            {"relayed_exchanges_per_token", counts.relayed_exchanges},
            {"fewest_blocks", counts.fewest_blocks},
            {"matrices_too_small", join(counts.too_small)}});
}

int run(int count, char** words) {
  const std::optional<Options> options = parse_options(count, words);
  if (!options) {
    std::cerr << kUsage;
    return 2;
  }
  std::ostream& text = options->json ? std::cerr : std::cout;
  if (options->count) {
    print_counts(*options, text);
    return EXIT_SUCCESS;
  }
  const VisitReport report = pay_visit(*options, text);
  if (options->json) std::cout << report.json << '\n';
  return report.passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

}  // namespace
}  // namespace shoal::check

int main(int argc, char** argv) {
  try {
    shoal::hide_unusable_gpus();
    return shoal::check::run(argc, argv);
  } catch (const shoal::Error& error) {
    std::cerr << "shoal-gpu-check: " << error.what() << '\n';
    return EXIT_FAILURE;
  }
}
