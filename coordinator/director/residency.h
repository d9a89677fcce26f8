// Decides which of a server's models are loaded, as a state machine with no threads, clocks or
// sockets. docs/several-models.md gives its rules.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "coordinator/director/director.h"
#include "coordinator/director/stay.h"

namespace shoal::director {

// A request *visits* its model: it waits until it is let in, and the model then stays loaded until
// the visit ends. In each turn: for every director, `brief` it and let it decide; then call
// `decide` and `take_entries`. One thread at a time may call.
//
// Nobody starves. One model at a time is making room, and that is the one with the oldest visit.
// Those in its way let no new visits in, and stay unloaded until it has its place. A model that has
// been loaded lets in all who waited for it, whoever waits for it to go.
class Residency {
 public:
  // The end of a visit's wait. If it has a `refusal`, the visit is over.
  struct Entry {
    VisitId visit = 0;
    std::string refusal;
  };

  // With zero, as many are loaded as fit.
  explicit Residency(uint32_t most_loaded = 0) : most_loaded_(most_loaded) {}

  // Returns its index. `bytes` is about what it takes with a modest context.
  size_t add(std::string name, StayRules rules, uint64_t bytes);
  // Before the model's first visit or, if it starts loaded, before the first turn. The director
  // must outlive this.
  void attach(size_t model, Director& director);

  // Ids rise. With `keep_for`, that replaces the model's idle time until its next visit.
  void visit(VisitId id, size_t model, std::optional<Duration> keep_for = {});
  // Whether or not it has been let in. Does nothing if it is over.
  void leave(VisitId id, Time now);
  // Once it has let in those who wait, and their visits have ended. It does nothing to one that is
  // pinned, or has not begun to load.
  void unload(size_t model);

  void brief(size_t model);
  // Returns the time by which it wants another turn.
  Time decide(Time now);
  std::vector<Entry> take_entries();

  Presence presence(size_t model) const;
  // Whether it is to be loaded at the start, and has not been yet.
  bool is_starting(size_t model) const { return models_[model].is_expected; }
  // Until it has been idle for too long, if no more visits come. Nothing for ever.
  std::optional<int64_t> seconds_to_stay(size_t model, Time now) const;
  // Why it could not be loaded, the last time that it was tried; or empty.
  const std::string& failure(size_t model) const { return models_[model].failure; }
  size_t waiting_visits(size_t model) const { return models_[model].waiting.size(); }

 private:
  struct Model {
    std::string name;
    StayRules rules;
    uint64_t bytes = 0;
    Director* director = nullptr;
    std::set<VisitId> waiting, inside;
    bool is_expected = false;  // it is to be loaded, though nobody waits for it
    bool is_awake = false;
    bool has_let_in = false;  // since it woke
    bool must_make_room = false;
    bool must_unload = false;
    Time last_used;
    std::optional<Duration> keep_for;
    std::string failure;

    bool is_wanted() const { return is_expected || !waiting.empty() || !inside.empty(); }
    bool is_closing() const { return must_make_room || must_unload; }
    VisitId oldest_visit() const;
    Time idle_until() const;
  };

  void let_in(Model& model, Time now);
  void rest_if_due(Model& model, Time now);
  void rest(Model& model, std::string_view reason);
  void make_room();
  bool lacks_room(const Model& model) const;
  bool has_place(const std::set<const Model*>& leaving = {}) const;
  bool fits(const Model& model, const std::set<const Model*>& leaving) const;
  std::set<const Model*> in_the_way_of(const Model& model) const;

  uint32_t most_loaded_;
  std::vector<Model> models_;
  std::map<VisitId, size_t> visited_;
  std::optional<size_t> claimant_;  // for whom room is being made
  bool has_news_ = false;           // for the directors
  std::vector<Entry> entries_;
};

}  // namespace shoal::director
