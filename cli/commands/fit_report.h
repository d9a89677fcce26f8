// What `shoal fit` has chosen, as it shows it.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <ostream>

#include "cli/commands/plan_report.h"
#include "coordinator/fit/fit.h"

namespace shoal::cli {

// What it refers to must outlive it.
struct FitReport {
  const fit::FitOptions& options;
  const fit::Fitted& fitted;
  const PlanReport* plan = nullptr;  // null if the workers cannot hold the file

  nlohmann::ordered_json json() const;
  void print(std::ostream& out) const;
};

}  // namespace shoal::cli
