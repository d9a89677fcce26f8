#include "cli/commands/fit_report.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "cli/terminal/figures.h"
#include "cli/terminal/table.h"
#include "engine/base/join.h"
#include "engine/base/size_text.h"
#include "engine/base/statistics.h"
#include "engine/gguf/tensor_name.h"

namespace shoal::cli {
namespace {

// A row for each role that has any choice in it. The JSON has every tensor.
void print_types(std::ostream& out, const hub::Conversion& file) {
  std::map<std::string_view, hub::Conversion> roles;
  for (const hub::ConvertedTensor& tensor : file.tensors) {
    hub::Conversion& role = roles[gguf::parse_tensor_name(tensor.name).role];
    role.tensors.push_back(tensor);
    role.file_bytes += tensor.bytes();
  }
  std::vector<std::vector<std::string>> rows = {{"TENSORS", "SIZE", "BITS", "TYPES"}};
  for (const auto& [name, role] : roles) {
    if (role.bits_per_weight() == 32) continue;
    std::map<std::pair<uint64_t, std::string_view>, int> counts;
    for (const hub::ConvertedTensor& tensor : role.tensors) {
      ++counts[{encoded_size(tensor.type, 256), type_info(tensor.type).name}];
    }
    rows.push_back({std::string(name), size_text(static_cast<double>(role.file_bytes)),
                    decimal(role.bits_per_weight(), 2), join(counts, [](const auto& each) {
                      return concat(each.second, ' ', each.first.second);
                    })});
  }
  print_table(out, rows);
}

}  // namespace

nlohmann::ordered_json FitReport::json() const {
  nlohmann::ordered_json report = {{"path", options.output.string()},
                                   {"bytes", fitted.file.file_bytes},
                                   {"bits_per_weight", fitted.file.bits_per_weight()},
                                   {"experts", fitted.layout.config.moe.experts},
                                   {"source_experts", fitted.source_experts}};
  if (fitted.unreached_experts) report["unreached_experts"] = *fitted.unreached_experts;
  if (options.texts) report["calibration_tokens"] = options.texts->calibration.tokens.size();
  if (fitted.expected_divergence) report["expected_kl_divergence"] = *fitted.expected_divergence;
  if (!fitted.divergences.empty()) {
    report["mean_kl_divergence"] = mean(fitted.divergences);
    report["mean_kl_divergence_uncertainty"] = standard_error(fitted.divergences);
    report["scored_tokens"] = fitted.divergences.size();
  }
  if (plan != nullptr) report["plan"] = plan->json();
  for (const hub::ConvertedTensor& tensor : fitted.file.tensors) {
    report["tensors"].push_back(
        {{"name", tensor.name}, {"type", type_info(tensor.type).name}, {"bytes", tensor.bytes()}});
  }
  return report;
}

void FitReport::print(std::ostream& out) const {
  print_types(out, fitted.file);
  if (plan != nullptr) plan->print(out << '\n');
  out << '\n'
      << options.output.string() << (options.dry_run ? " would take " : " takes ")
      << size_text(static_cast<double>(fitted.file.file_bytes)) << " (" << fitted.file.file_bytes
      << " bytes), at " << decimal(fitted.file.bits_per_weight(), 2) << " bits a weight.\n";
  if (fitted.source_experts != 0) {
    out << "It keeps " << fitted.layout.config.moe.experts << " of each layer's "
        << fitted.source_experts << " experts.\n";
  }
  if (fitted.source_experts != 0 && fitted.unreached_experts) {
    out << "Experts that the text never reached, over all layers: " << *fitted.unreached_experts
        << (*fitted.unreached_experts != 0 ? ". They have no score, and are kept.\n" : ".\n");
  }
  if (!fitted.divergences.empty()) {
    out << "Its KL divergence from the source is " << decimal(mean(fitted.divergences), 4)
        << " +/- " << decimal(standard_error(fitted.divergences), 4) << ", on "
        << fitted.divergences.size() << " tokens that calibration did not see.\n";
  } else if (fitted.expected_divergence) {
    out << "Its KL divergence from the source is expected to be about "
        << decimal(*fitted.expected_divergence, 3) << ". A real run measures it.\n";
  }
}

}  // namespace shoal::cli
