#pragma once

#include <cstdint>
#include <ctime>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/cluster/cluster.h"
#include "coordinator/gateway/api/served_model.h"
#include "coordinator/gateway/telemetry/model_facts.h"

namespace shoal::gateway {

// A model that a gateway offers.
struct Listing {
  ModelFacts facts;
  Cluster* cluster = nullptr;  // must outlive the gateway
  // Reads its vocabulary and its template. It is called on any thread, when they are first needed,
  // and may throw an Error.
  std::function<std::shared_ptr<const ServedModel>()> describe;
};

// A gateway's models, by the names that requests give them. Any thread may call.
class Catalog {
 public:
  class Model {
   public:
    Model(Listing listing, size_t index) : listing_(std::move(listing)), index_(index) {}

    const ModelFacts& facts() const { return listing_.facts; }
    Cluster& cluster() const { return *listing_.cluster; }
    size_t index() const { return index_; }
    // It may take a second the first time. Throws an ApiError if the model cannot be used.
    const ServedModel& served() const;

   private:
    Listing listing_;
    size_t index_;
    mutable std::mutex mutex_;
    mutable std::shared_ptr<const ServedModel> served_;
  };

  // There is at least one.
  explicit Catalog(std::vector<Listing> listings);

  const std::deque<Model>& models() const { return models_; }
  bool has_several() const { return models_.size() > 1; }

  // A lone model answers to any name, or none. Otherwise these throw an ApiError that lists them.
  const Model& named(const std::optional<std::string>& name) const;
  const Model& named_in(std::string& body) const;
  // For a report that names none: the first that is loaded, if possible one that generates.
  const Model& foremost() const;

 private:
  std::deque<Model> models_;
};

}  // namespace shoal::gateway
