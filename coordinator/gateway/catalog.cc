#include "coordinator/gateway/catalog.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "coordinator/gateway/api/api_error.h"
#include "coordinator/gateway/api/json.h"
#include "coordinator/gateway/telemetry/reports.h"
#include "engine/base/join.h"
#include "engine/base/lower_case.h"

namespace shoal::gateway {

const ServedModel& Catalog::Model::served() const {
  const std::scoped_lock lock(mutex_);
  try {
    if (!served_) served_ = listing_.describe();
  } catch (const Error& error) {
    spdlog::warn("{} cannot be used: {}", facts().name, error.what());
    throw ApiError{
        .status = 500,
        .message = concat(facts().name, " cannot be used: ", public_cause(error.what(), "the log")),
        .code = "model_unusable"};
  }
  return *served_;
}

Catalog::Catalog(std::vector<Listing> listings) {
  for (Listing& listing : listings) models_.emplace_back(std::move(listing), models_.size());
}

const Catalog::Model& Catalog::named(const std::optional<std::string>& name) const {
  if (!has_several()) return models_.front();
  const std::string wanted = lower_case(name.value_or(""));
  for (const Model& model : models_) {
    if (wanted == lower_case(model.facts().name)) return model;
  }
  for (const Model& model : models_) {
    if (wanted == lower_case(model.facts().tagged_name())) return model;
  }
  const std::string all = join(models_, [](const Model& model) { return model.facts().name; });
  if (wanted.empty()) {
    throw ApiError{.message = "'model' must name one of this server's models: " + all,
                   .param = "model",
                   .code = "invalid_value"};
  }
  constexpr size_t kLongestQuote = 200;
  throw ApiError{.status = 404,
                 .message = concat("there is no model '", name->substr(0, kLongestQuote),
                                   "'; this server has ", all),
                 .param = "model",
                 .code = "model_not_found"};
}

const Catalog::Model& Catalog::named_in(std::string& body) const {
  if (!has_several()) return models_.front();
  const std::optional<std::string> name = model_named_in(body);
  if (!name && !Json::accept(body)) {
    throw ApiError{.message = "the body is not valid JSON", .code = "invalid_json"};
  }
  return named(name);
}

const Catalog::Model& Catalog::foremost() const {
  return *std::ranges::min_element(models_, {}, [](const Model& model) {
    return std::pair(model.cluster().status().presence == Presence::kUnloaded,
                     model.facts().summary != Summary::kNone);
  });
}

}  // namespace shoal::gateway
