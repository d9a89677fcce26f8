#include "coordinator/director/residency.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <ranges>
#include <utility>

namespace shoal::director {
namespace {

void add_to(Claims& sum, const Claims& more) {
  for (const auto& [address, bytes] : more) sum[address] += bytes;
}

}  // namespace

// One that is wanted with no visit is older than all.
VisitId Residency::Model::oldest_visit() const {
  return !inside.empty() ? *inside.begin() : !waiting.empty() ? *waiting.begin() : 0;
}

Time Residency::Model::idle_until() const {
  const std::optional<Duration> time = keep_for ? keep_for : rules.most_idle_time;
  return !time || *time > kNever - last_used ? kNever : last_used + *time;
}

size_t Residency::add(std::string name, StayRules rules, uint64_t bytes) {
  models_.push_back({.name = std::move(name),
                     .rules = rules,
                     .bytes = bytes,
                     .is_expected = rules.is_pinned || rules.starts_loaded});
  return models_.size() - 1;
}

void Residency::attach(size_t model, Director& director) {
  Model& own = models_[model];
  own.director = &director;
  own.is_awake = own.rules.is_pinned;
  if (!own.is_awake) director.rest();
}

void Residency::visit(VisitId id, size_t model, std::optional<Duration> keep_for) {
  visited_[id] = model;
  models_[model].waiting.insert(id);
  models_[model].keep_for = keep_for;
}

void Residency::leave(VisitId id, Time now) {
  const auto visit = visited_.extract(id);
  if (visit.empty()) return;
  Model& model = models_[visit.mapped()];
  model.waiting.erase(id);
  model.inside.erase(id);
  model.last_used = now;
}

void Residency::unload(size_t model) {
  Model& own = models_[model];
  own.must_unload = own.is_awake && !own.rules.is_pinned;
}

void Residency::brief(size_t model) {
  Neighbours neighbours;
  for (const Model& other : models_) {
    if (&other == &models_[model]) continue;
    if (other.director == nullptr || other.director->claims().empty()) {
      neighbours.unloaded_bytes.push_back(other.bytes);
      continue;
    }
    add_to(neighbours.loaded, other.director->claims());
    if (other.rules.is_pinned) add_to(neighbours.pinned, other.director->claims());
  }
  std::ranges::sort(neighbours.unloaded_bytes);
  models_[model].director->set_neighbours(std::move(neighbours));
}

Time Residency::decide(Time now) {
  for (Model& model : models_) {
    if (model.is_awake) let_in(model, now);
  }
  make_room();
  for (Model& model : models_) {
    if (model.is_awake && !model.rules.is_pinned) rest_if_due(model, now);
  }

  std::vector<Model*> sleepers;
  Time next = kNever;
  for (Model& model : models_) {
    if (!model.is_awake && model.is_wanted() && !model.must_make_room) sleepers.push_back(&model);
    if (model.is_awake && !model.rules.is_pinned && !model.is_wanted()) {
      next = std::min(next, model.idle_until());
    }
  }
  std::ranges::stable_sort(sleepers, {}, &Model::oldest_visit);
  for (Model* model : sleepers) {
    if (!has_place()) break;
    spdlog::info("loading {}", model->name);
    model->is_awake = has_news_ = true;
    model->has_let_in = false;
    model->director->wake(/*is_patient=*/model->is_expected);
  }
  return std::exchange(has_news_, false) ? now : next;
}

std::vector<Residency::Entry> Residency::take_entries() { return std::exchange(entries_, {}); }

Presence Residency::presence(size_t model) const {
  const Model& own = models_[model];
  if (own.is_awake && own.has_let_in) return Presence::kLoaded;
  return own.is_awake || own.is_wanted() ? Presence::kLoading : Presence::kUnloaded;
}

std::optional<int64_t> Residency::seconds_to_stay(size_t model, Time now) const {
  const Model& own = models_[model];
  if (own.rules.is_pinned || own.idle_until() == kNever) return std::nullopt;
  const Duration left = own.idle_until() - (own.is_wanted() ? own.last_used : now);
  return std::chrono::ceil<std::chrono::seconds>(left).count();
}

// After a fault, visits go in as before, and their requests wait for the next plan.
void Residency::let_in(Model& model, Time now) {
  const Director& director = *model.director;
  if (director.has_given_up()) {
    model.failure = director.outlook().detail;
    // One that is to be loaded at the start waits for its workers however long they take.
    if (director.state() == Director::State::kFailed) model.is_expected = false;
    for (const VisitId id : std::exchange(model.waiting, {})) {
      visited_.erase(id);
      entries_.push_back({id, model.failure});
    }
    return;
  }
  if (model.has_let_in ? model.is_closing() : !director.is_running()) return;
  if (!std::exchange(model.has_let_in, true)) {
    if (models_.size() > 1) spdlog::info("{} is loaded", model.name);
    model.is_expected = false;
    model.failure.clear();
    model.last_used = now;
  }
  for (const VisitId id : model.waiting) entries_.push_back({id});
  model.inside.merge(model.waiting);
}

void Residency::rest_if_due(Model& model, Time now) {
  const Director& director = *model.director;
  const bool is_loading = director.state() == Director::State::kLoading;
  // One that waits for workers and holds nothing keeps its turn, since the next may need them too.
  const bool is_stranded = !director.is_running() && !is_loading && !director.claims().empty();
  const bool is_stalled = director.is_crowded() || is_stranded;
  if (director.has_given_up() && (!model.is_expected || model.must_make_room)) {
    model.is_expected = false;
    rest(model, model.failure);
  } else if (model.must_make_room && is_stalled) {
    // Its requests may be waiting for the very room that it holds a part of, so they would never
    // end. They lose nothing, since it has their tokens.
    rest(model, "another model needs its memory");
  } else if (model.is_closing() && model.has_let_in && model.inside.empty()) {
    rest(model, model.must_unload ? "as it was asked" : "another model needs the room");
  } else if (!model.is_wanted() && !model.has_let_in && !is_loading) {
    rest(model, "nobody waits for it any more");
  } else if (!model.is_wanted() && model.has_let_in && now >= model.idle_until()) {
    rest(model, "it is idle");
  }
}

void Residency::rest(Model& model, std::string_view reason) {
  spdlog::info("unloading {}: {}", model.name, reason);
  model.director->rest();
  model.is_awake = model.must_unload = false;
  has_news_ = true;
}

void Residency::make_room() {
  if (claimant_ && !lacks_room(models_[*claimant_])) {
    claimant_.reset();
    for (Model& model : models_) model.must_make_room = false;
  }
  if (!claimant_) {
    for (size_t index = 0; index < models_.size(); ++index) {
      if (!lacks_room(models_[index])) continue;
      const VisitId oldest = models_[index].oldest_visit();
      if (!claimant_ || oldest < models_[*claimant_].oldest_visit()) claimant_ = index;
    }
  }
  // Planning is slow, so it is not asked again until those that were in the way have gone.
  const auto is_leaving = [](const Model& model) { return model.must_make_room && model.is_awake; };
  if (!claimant_ || std::ranges::any_of(models_, is_leaving)) return;
  const std::set<const Model*> leaving = in_the_way_of(models_[*claimant_]);
  for (Model& model : models_) model.must_make_room |= leaving.contains(&model);
}

bool Residency::lacks_room(const Model& model) const {
  if (model.is_awake)
    return model.director->is_crowded() && (model.is_wanted() || model.rules.is_pinned);
  return model.is_wanted() && !has_place();
}

// For one more. Pinned models do not count.
bool Residency::has_place(const std::set<const Model*>& leaving) const {
  const auto stays = [&](const Model& model) {
    return model.is_awake && !model.rules.is_pinned && !leaving.contains(&model);
  };
  return most_loaded_ == 0 || std::cmp_less(std::ranges::count_if(models_, stays), most_loaded_);
}

bool Residency::fits(const Model& model, const std::set<const Model*>& leaving) const {
  if (!model.is_awake) return has_place(leaving);
  Claims taken;
  for (const Model& other : models_) {
    if (&other == &model || other.director == nullptr || leaving.contains(&other)) continue;
    add_to(taken, other.director->claims());
  }
  return !model.director->is_crowded_by(taken);
}

// The idle go before the busy, and of each the one that was used longest ago. One that came early
// in that order stays after all, if the later ones make enough room.
std::set<const Residency::Model*> Residency::in_the_way_of(const Model& model) const {
  std::vector<const Model*> others;
  for (const Model& other : models_) {
    if (&other != &model && other.is_awake && !other.rules.is_pinned) others.push_back(&other);
  }
  std::ranges::stable_sort(others, {}, [](const Model* other) {
    return std::pair(other->is_wanted(), other->last_used);
  });
  std::set<const Model*> leaving;
  while (leaving.size() < others.size() && !fits(model, leaving)) {
    leaving.insert(others[leaving.size()]);
  }
  others.resize(leaving.size());
  for (const Model* other : others | std::views::reverse | std::views::drop(1)) {
    leaving.erase(other);
    if (!fits(model, leaving)) leaving.insert(other);
  }
  return leaving;
}

}  // namespace shoal::director
