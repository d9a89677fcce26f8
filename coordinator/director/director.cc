#include "coordinator/director/director.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <utility>

#include "engine/base/error.h"

namespace shoal::director {
namespace {

using Standing = Member::State;

// One death shows on several streams; this lets them all be heard, and slows a repeating fault.
constexpr std::chrono::milliseconds kPauseAfterFault{200};
// Plans that keep failing must not hold requests for ever.
constexpr unsigned kMostLateFailures = 3;
// A slow worker that has this part of its usual speed again is well.
constexpr double kHealthyPace = 0.5;
constexpr double kLeastPace = 1e-3;
// A plan lasts, so it should not rest on a moment's steps.
constexpr double kSecondsToTrustLessons = 10;

void log_shares(uint64_t epoch, const Placement& placement) {
  const Plan& plan = placement.plan;
  for (size_t index = 0; index < placement.workers.size(); ++index) {
    const Share& share = plan.shares[index];
    std::string role = plan.uses(index) ? "experts" : "nothing";
    if (share.owns_layers()) {
      role = concat(share.portion ? "a portion of " : "", "layers ", share.first_layer, " to ",
                    share.end_layer - 1);
    }
    spdlog::info("epoch {}: worker {} gets {} ({} MiB)", epoch, placement.workers[index].name, role,
                 plan.footprints[index].total() >> 20);
  }
}

}  // namespace

Director::Director(const ModelLayout& layout, const PlanOptions& plan, const FaultOptions& faults,
                   Scheduler& scheduler, Time now)
    : layout_(layout),
      faults_(faults),
      split_(plan.split),
      scheduler_(scheduler),
      chooser_(layout, plan),
      crew_(faults),
      now_(now),
      for_a_plan_(faults),
      for_context_(faults),
      replanner_(chooser_, faults, now) {
  for_a_plan_.begin(now);
}

void Director::advance_to(Time now) {
  // A load takes as long as the disks and links make it, and the workers that it needs are here.
  // Other models make room once their open requests have ended, which is no fault either.
  if (state_ == State::kLoading || is_crowded_) for_a_plan_.extend(now - now_);
  if (!awaits_context()) for_context_.extend(now - now_);
  now_ = now;
}

// Whether time counts against requests for more context. It does not while a worker is held back
// that would be asked for more if a request needed it.
bool Director::awaits_context() const {
  const bool by_choice = is_running() && !outgrown_ && crew_.any(&Member::is_held_back);
  return state_ != State::kLoading && !by_choice && !is_crowded_ && !is_resting_;
}

// ---- What happens to workers

void Director::connected(const std::string& address, uint64_t rank, uint64_t process) {
  crew_.connect(now_, address, rank, process);
  if (outage_) outage_->awaited.erase(address);
  const Member& member = *crew_.find(address);
  if (member.state() != Standing::kOnProbation) return;
  spdlog::warn(
      "worker {} has failed {} times, and must stay up for {:g} s before it is used, unless it is "
      "needed",
      address, member.recent_faults(),
      std::chrono::duration<double>(member.probation(false)).count());
}

void Director::recall(PlanBasis basis) {
  if (epochs_ == 0) recalled_ = std::move(basis);
}

void Director::measured(WorkerProfile profile) {
  Member* member = crew_.find(profile.own.name);
  if (member == nullptr || member->state() != Standing::kUnmeasured) return;
  member->set_profile(std::move(profile));
  replanner_.note_news();
}

void Director::leaving(const std::string& address) {
  Member* member = crew_.find(address);
  if (member == nullptr || member->state() == Standing::kLeaving) return;
  member->begin_to_leave();
  replanner_.note_news();
  if (state_ == State::kStaging && next_.placement().uses(address)) stop_staging();
}

void Director::lost(const std::string& address, const std::string& cause, bool dismissed) {
  Member* member = crew_.find(address);
  if (member == nullptr) return;
  const bool was_leaving = member->state() == Standing::kLeaving;
  member->depart(now_, /*blameless=*/epochs_ == 0);
  if (state_ == State::kStaging && next_.placement().uses(address)) stop_staging();
  if (claims_.empty() || state_ == State::kFailed) return;

  const Placement& held = is_running() ? served_.placement() : next_.placement();
  const std::optional<size_t> place = held.place_of(address);
  if (!place) return;
  // The broken links that a loss leaves may have ended the epoch already.
  const std::string fault = concat("worker ", address, " was lost: ", cause);
  if (is_running() || state_ == State::kLoading) end_epoch(fault, /*announced=*/was_leaving);
  outage_->fault = fault;
  if (!dismissed && !was_leaving && !member->is_flapping() && has_served()) {
    outage_->awaited[address] = now_ + faults_.grace_for(held.plan.footprints[*place].weights);
  }
}

void Director::worked(const std::string& address, uint64_t last_step, double seconds) {
  if (!pace_) return;
  if (const auto slowdown = pace_->note_work(address, last_step, seconds)) {
    set_slowdown(address, *slowdown);
  }
}

void Director::paced(const std::string& address, double fraction) {
  const Member* member = crew_.find(address);
  if (member == nullptr || member->slowdown() == 1) return;
  set_slowdown(address, fraction >= kHealthyPace ? 1 : 1 / std::max(kLeastPace, fraction));
}

void Director::set_slowdown(const std::string& address, double slowdown) {
  Member& member = *crew_.find(address);
  const bool was_slow = member.slowdown() > 1;
  member.set_slowdown(now_, slowdown);
  if (was_slow == (slowdown > 1)) return;
  replanner_.note_news();
  if (was_slow) return spdlog::info("worker {} has its usual speed again", address);
  // Its slowness has gone into its own corrections and those of all that wait for it, and would be
  // counted twice.
  crew_.forget_lessons();
  spdlog::warn("worker {} is slow: its steps take {:.0f} times as long as they should", address,
               slowdown);
}

// ---- What happens to attempts

void Director::succeeded(uint64_t epoch) {
  if (epoch != next_.epoch) return;
  if (state_ == State::kLoading) return serve();
  if (state_ != State::kStaging) return;
  // Requests have grown while the weights were on their way.
  if (put_off_if_too_small(next_.placement())) {
    claim_only(served_.placement());
    state_ = State::kServing;
    return;
  }
  pace_.reset();
  for_context_.lose(now_, served_.placement().context());
  scheduler_.end_epoch();
  begin_loading();
}

void Director::failed(uint64_t epoch, const Setback& setback) {
  const bool of_staged = epoch == staged().epoch;
  if (epoch == 0 || (!of_staged && epoch != deployed().epoch)) return;
  const std::string fault = setback.kind == Setback::Kind::kModelChanged
                                ? setback.cause
                                : concat("worker ", setback.worker, ": ", setback.cause);
  const Attempt attempt = of_staged ? staged() : deployed();
  if (of_staged) {
    spdlog::warn("keeping the plan, since the next cannot be delivered: {}", fault);
    stop_staging();
  } else {
    end_epoch(fault);
  }
  const bool may_pass = learn_from(setback, *attempt.placement);
  const bool may_be_crowded = setback.kind == Setback::Kind::kRefusal && crew_.taken() != pinned_;
  if (may_pass || may_be_crowded || has_served()) return;
  state_ = State::kFailed;
  detail_ = fault;
}

// Returns whether the next plan may do better with no help from the user.
bool Director::learn_from(const Setback& setback, const Placement& placement) {
  Member& member = *crew_.find(setback.worker);
  const Space share = placement.space_of(setback.worker);
  replanner_.note_trouble(now_);
  switch (setback.kind) {
    case Setback::Kind::kBrokenLink:
      if (!member.note_setback()) {
        // The survey tells a passing break from a partition, before the next plan relies on it.
        if (!is_running()) member.doubt();
        return true;
      }
      if (is_running()) {
        replanner_.pause();  // a transfer is tried again only after the backoff
      } else {
        member.distrust();
        send_away(Order::Kind::kDismiss, setback.worker, setback.cause);
      }
      return false;
    case Setback::Kind::kNoRoom:
      member.note_lack_of_disk(share, setback.room_bytes);
      return true;
    case Setback::Kind::kRefusal:
      member.note_refusal(share);
      return false;
    case Setback::Kind::kDeviceFault:
      // A GPU's error lasts as long as its process.
      member.distrust();
      send_away(Order::Kind::kRestart, setback.worker, setback.cause);
      return false;
    case Setback::Kind::kModelChanged:
      replanner_.pause();  // any plan would fail alike
      break;
  }
  return false;
}

void Director::sent(const Step& step) {
  pace_->note_step(step);
  learner_->note_sent(step.number, step.batch);
}

// What is learned steers the scheduler at once. It is no reason to plan again, but the next plan
// starts from it.
void Director::answered(uint64_t epoch, uint64_t step, const StepTiming& timing) {
  if (!is_running() || epoch != served_.epoch || !learner_->note_answer(step, timing)) return;
  const Lessons& lessons = *learner_->lessons();
  scheduler_.set_costs(lessons.chunk_costs, lessons.draft_costs);
  if (lessons.seconds < kSecondsToTrustLessons || pace_->has_seen_slowness()) return;
  for (const WorkerDescription& worker : lessons.workers) {
    if (served_.placement().uses(worker.name)) crew_.learn(worker);
  }
}

void Director::stop_staging() {
  claim_only(served_.placement());
  state_ = State::kServing;
  replanner_.note_news();
}

void Director::end_epoch(const std::string& fault, bool announced) {
  spdlog::warn("epoch {} is over: {}", deployed().epoch, fault);
  if (is_running()) {
    next_ = served_;
    pace_.reset();
    for_context_.lose(now_, served_.placement().context());
    if (announced) {
      scheduler_.end_epoch();
    } else if (scheduler_.lose_epoch(fault)) {
      crew_.forgive(now_);
    }
  }
  state_ = has_served() ? State::kRecovering : State::kGathering;
  if (!outage_) outage_ = Outage{};
  outage_->fault = fault;
  outage_->resume_at = now_ + kPauseAfterFault;
  for_a_plan_.begin(now_);
  if (now_ > for_a_plan_.deadline() && ++outage_->late_failures >= kMostLateFailures) give_up();
  replanner_.note_trouble(now_);
  detail_ = fault;
}

// ---- Sharing the workers

void Director::set_neighbours(Neighbours neighbours) {
  chooser_.leave_room_for(std::move(neighbours.unloaded_bytes));
  if (neighbours.loaded == crew_.taken() && neighbours.pinned == pinned_) return;
  if (!is_running()) crew_.forget_refusals_if_only(neighbours.loaded);
  crew_.set_taken(std::move(neighbours.loaded));
  pinned_ = std::move(neighbours.pinned);
  // A plan that gives all that was promised is not changed for a neighbour's coming or going.
  if (!is_running() || outgrown_ || served_.placement().context() < context_.tokens()) {
    replanner_.note_news();
  }
}

bool Director::is_crowded_by(const Claims& taken) const {
  if (taken == pinned_) return false;
  const auto choice_beside = [this](const Claims& others) {
    return chooser_.choose(crew_.candidates_beside(others), longest_sequence(), has_served());
  };
  return chooser_.is_crowded(choice_beside(taken), choice_beside(pinned_), longest_sequence());
}

void Director::rest() {
  if (is_running()) {
    pace_.reset();
    scheduler_.end_epoch();
  }
  // The next plan promises what it has, unless open requests count on more.
  if (longest_sequence() == 0) context_ = {};
  if (state_ != State::kFailed) {
    state_ = has_served() ? State::kRecovering : State::kGathering;
    if (!has_given_up()) detail_.clear();
  }
  outage_ = Outage{};
  for_a_plan_.end(now_);
  for (const auto& [address, bytes] : std::exchange(claims_, {})) {
    if (crew_.find(address) != nullptr) orders_.push_back({Order::Kind::kVacate, address});
  }
  is_resting_ = true;
  is_crowded_ = outgrown_ = false;
}

void Director::wake(bool is_patient) {
  is_patient_ = is_patient;
  if (state_ == State::kFailed) {
    state_ = State::kGathering;
    crew_.forget_limits();
  }
  is_resting_ = false;
  detail_.clear();
  for_a_plan_.begin(now_);
  replanner_.note_news();
}

bool Director::has_given_up() const {
  return state_ == State::kFailed || (outage_ && outage_->given_up && state_ != State::kLoading);
}

// A worker holds its old share until it is given the new one.
void Director::claim(const Placement& placement) {
  for (const std::string& address : placement.addresses()) {
    claims_[address] = std::max(claims_[address], placement.space_of(address).memory);
  }
}

void Director::claim_only(const Placement& placement) {
  claims_.clear();
  claim(placement);
}

// ---- Deciding

Time Director::decide(const Absence& absence) {
  next_turn_ = kNever;
  if (state_ != State::kFailed) end_probations(nullptr);
  release_leavers();
  // `absence` does not yet count the workers that are being sent away.
  if (!orders_.empty()) return now_;
  if (is_resting_) return next_turn_;
  if (state_ == State::kGathering || state_ == State::kRecovering) {
    seek_plan(absence);
  } else if (state_ == State::kServing) {
    improve_plan(absence);
    release_leavers();
  }
  if (has_given_up()) scheduler_.fail_all("the cluster cannot serve: " + detail_);
  // The outlook changes then.
  if (awaits_context()) is_due(for_context_.most_awaited(now_).second);
  return orders_.empty() ? next_turn_ : now_;
}

// If it is not, another turn is asked for by then.
bool Director::is_due(Time time) {
  if (now_ < time) next_turn_ = std::min(next_turn_, time);
  return now_ >= time;
}

void Director::seek_plan(const Absence& absence) {
  if (!is_due(outage_->resume_at)) return;
  if (crew_.any(Standing::kUnmeasured)) {
    detail_ = "measuring the workers";
    return;
  }
  for (const auto& [address, grace_end] : outage_->awaited) {
    if (!is_due(grace_end)) return wait_for(concat("worker ", address, " to return"));
  }

  const std::string missing = name_missing(absence);
  if (has_served() || missing.empty() || has_gathered(absence)) {
    if (std::optional<Proposal> proposal = propose()) {
      recalled_.reset();
      next_ = {++epochs_, std::move(*proposal)};
      return begin_loading();
    }
    if (is_crowded_) return report("waiting for other models to make room");
    const bool awaits_newcomers = absence.may_grow && (is_patient_ || crew_.any(Standing::kAway) ||
                                                       !crew_.any(Standing::kAvailable));
    if (!has_served() && missing.empty() && !awaits_newcomers) {
      state_ = State::kFailed;
      detail_ = concat(pinned_.empty() ? "" : "beside the pinned models, ", outage_->misfit);
      return;
    }
  }
  // It now waits for workers, and must not hold others back by a finding that is out of date.
  if (std::exchange(is_crowded_, false)) replanner_.note_news();
  outage_->unable = true;
  end_probations(&for_a_plan_);
  wait_for(missing.empty() ? "more workers" : missing);
  if (is_due(for_a_plan_.deadline()) && !crew_.any(Standing::kUnmeasured)) give_up();
}

// Empty if every worker is here and may be used.
std::string Director::name_missing(const Absence& absence) const {
  const std::vector<std::string> held = crew_.all(Standing::kOnProbation);
  if (!held.empty()) return concat("worker ", held.front(), " (on probation)");
  if (!absence.absentee.empty() || !absence.may_grow) return absence.absentee;
  // The roster forgets a worker that had joined, once it is gone.
  std::vector<std::string> expected = context_.workers();
  if (recalled_) {
    for (const WorkerDescription& worker : recalled_->workers) expected.push_back(worker.name);
  }
  const auto absent = std::ranges::find_if(
      expected, [&](const std::string& address) { return crew_.find(address) == nullptr; });
  return absent == expected.end() ? "" : "worker " + *absent;
}

std::string Director::name_lack(const Absence& absence) const {
  const std::string missing = name_missing(absence);
  return missing.empty() ? "more room on the workers" : missing;
}

// The first plan waits only a while for missing workers, unless --split needs one that is listed.
bool Director::has_gathered(const Absence& absence) {
  if (split_ != Split::kAuto && !absence.absentee.empty()) return false;
  if (gathered_at_ == kNever && crew_.any(Standing::kAvailable)) {
    gathered_at_ = now_ + faults_.gather_time;
  }
  return is_due(gathered_at_);
}

// What an earlier coordinator had learned shaped its plan, which must not be judged without that.
void Director::adopt_recalled_lessons() {
  if (has_served() || !recalled_) return;
  for (const WorkerDescription& earlier : recalled_->workers) {
    if (earlier.corrections != Corrections{}) crew_.learn(earlier);
  }
}

std::optional<Proposal> Director::propose() {
  adopt_recalled_lessons();
  const std::optional<Choice> choice = replan();
  if (!choice || is_crowded_) return std::nullopt;
  outage_->misfit = choice->misfit;
  if (!choice->best) return std::nullopt;
  const std::optional<Proposal> in_place = plan_in_place();
  const bool keep =
      in_place &&
      !chooser_.compare(*in_place, *choice->best, crew_.candidates(), wanted_context()).change;
  return keep ? in_place : choice->best;
}

// The plan whose weights the workers still hold, if it can run again.
std::optional<Proposal> Director::plan_in_place() const {
  const std::vector<Candidate> candidates = crew_.candidates();
  if (has_served()) {
    if (Chooser::is_possible(served_.placement(), candidates)) return served_.proposal;
    return std::nullopt;
  }
  return recalled_ ? chooser_.remake(*recalled_, candidates) : std::nullopt;
}

Replanner::Demand Director::demand() const {
  return {.longest_sequence = longest_sequence(),
          .deadline =
              is_running() ? for_context_.deadline_of(longest_sequence()) : for_a_plan_.deadline(),
          .may_shrink = has_served(),
          .awaits_room = is_crowded_};
}

// Nothing, unless it is time to plan again.
std::optional<Choice> Director::replan() {
  if (!is_due(replanner_.due(demand()))) return std::nullopt;
  Choice choice = replanner_.choose(now_, demand(), crew_);
  is_due(replanner_.due(demand()));
  is_crowded_ = (!is_running() || outgrown_) && is_crowded_by(crew_.taken());
  return choice;
}

uint32_t Director::wanted_context() const {
  return std::max(context_.tokens(), longest_sequence() + 1);
}

// What the cluster has, or still waits for.
uint32_t Director::awaited_context() const {
  return std::max(served_.placement().context(), for_context_.most_awaited(now_).first);
}

void Director::begin_loading() {
  state_ = State::kLoading;
  detail_ = "loading the model";
  claim(next_.placement());
  log_shares(next_.epoch, next_.placement());
}

void Director::serve() {
  if (outlook().recovering) ++recoveries_;
  state_ = State::kServing;
  served_ = next_;
  outage_.reset();
  outgrown_ = false;
  for_a_plan_.end(now_);
  const Placement& placement = served_.placement();
  claim_only(placement);
  for (const std::string& address : placement.addresses()) {
    crew_.find(address)->note_load(placement.space_of(address));
  }
  // A spare worker runs no steps that could mend a bad impression, so it goes by its survey again.
  for (const WorkerDescription& worker : placement.workers) {
    Member* member = crew_.find(worker.name);
    if (member != nullptr && !placement.uses(worker.name)) member->forget_lesson();
  }
  pace_.emplace(layout_, placement, crew_.candidates());
  learner_.emplace(layout_, placement.workers, placement.plan);
  context_.note_plan(served_.proposal);
  scheduler_.begin_epoch(served_.epoch, placement.plan.pipeline, context_.tokens());
  spdlog::info("epoch {} is ready", served_.epoch);
}

void Director::improve_plan(const Absence& absence) {
  const uint32_t context = served_.placement().context();
  const uint32_t longest = longest_sequence();
  const bool outgrown = longest >= context;
  if (outgrown && !outgrown_) replanner_.note_news();
  outgrown_ = outgrown;
  if (!outgrown) is_crowded_ = false;
  for_context_.settle(now_, context, context_.tokens(), longest);
  // Every client can read the detail, so it says nothing of any request.
  report(context < context_.tokens()
             ? concat("serving with ", context, " tokens of context, of ", context_.tokens(),
                      ", and waiting for ", name_lack(absence))
             : "");

  measure_paces();
  if (outgrown) end_probations(&for_context_.wait_of(longest));
  if (crew_.any(Standing::kUnmeasured)) return;
  const std::optional<Choice> choice = replan();
  if (is_crowded_) return;
  if (choice) consider_change(*choice);
  if (outgrown && state_ == State::kServing && longest >= awaited_context()) {
    scheduler_.fail_outgrown(
        awaited_context(),
        concat("the request needs more context than the cluster has now, which is ", context,
               " tokens; it is waiting for ", name_lack(absence)));
    next_turn_ = now_;
  }
}

void Director::consider_change(const Choice& choice) {
  if (!choice.best) {
    if (!choice.misfit.empty())
      spdlog::warn("keeping the plan, since there is no new one: {}", choice.misfit);
    return;
  }
  const Verdict verdict = judge(*choice.best);
  if (!verdict.change) {
    if (!verdict.reason.empty()) {
      spdlog::info("keeping the plan, for want of a clear gain: {}", verdict.reason);
    }
  } else if (!put_off_if_too_small(*choice.best->placement)) {
    spdlog::info("changing the plan: {}", verdict.reason);
    next_ = {++epochs_, *choice.best};
    state_ = State::kStaging;
    claim(next_.placement());
  }
}

Verdict Director::judge(const Proposal& next) const {
  for (const std::string& address : crew_.all(Standing::kLeaving)) {
    if (served_.placement().uses(address))
      return {true, concat("worker ", address, " is stopping")};
  }
  return chooser_.compare(served_.proposal, next, crew_.candidates(), wanted_context());
}

// Returns whether the change must wait for an open request to end.
bool Director::put_off_if_too_small(const Placement& next) {
  const uint32_t context = next.context();
  if (context >= served_.placement().context() || context > longest_sequence()) return false;
  replanner_.put_off(context);
  spdlog::info("keeping the plan, since {} tokens of context are too few for an open request",
               context);
  return true;
}

// Where the cluster lacks something, `needed` is the wait for it. A probation is then short, and
// ends with that wait at the latest, since a doubtful worker is better than a failed request.
void Director::end_probations(Patience* needed) {
  for (const std::string& address : crew_.all(Standing::kOnProbation)) {
    Member& member = *crew_.find(address);
    const Time start = member.probation_start();
    if (is_due(start + member.probation(needed != nullptr))) {
      member.end_probation(now_);
    } else if (needed != nullptr && start < needed->deadline() && is_due(needed->deadline())) {
      needed->note_last_try();
      member.end_probation(now_);
    }
  }
}

// One that the plan uses stays until there is a plan without it or, if none fits, until the open
// requests have ended.
void Director::release_leavers() {
  for (const std::string& address : crew_.all(Standing::kLeaving)) {
    const Attempt attempt = deployed();
    const bool change_is_coming =
        state_ == State::kStaging || (state_ == State::kServing && replanner_.has_news());
    const bool needed = change_is_coming || longest_sequence() > 0;
    if (needed && attempt.epoch != 0 && attempt.placement->uses(address)) continue;
    send_away(Order::Kind::kRelease, address, "it has shut down");
  }
}

void Director::send_away(Order::Kind kind, const std::string& address, const std::string& cause) {
  orders_.push_back({kind, address, cause});
  lost(address, cause, /*dismissed=*/true);
}

// The steps show the pace of a worker that has a share.
void Director::measure_paces() {
  for (const std::string& address : crew_.all(Standing::kAvailable)) {
    Member& member = *crew_.find(address);
    if (member.slowdown() == 1 || served_.placement().uses(address) || !is_due(member.pace_due()))
      continue;
    orders_.push_back({Order::Kind::kMeasurePace, address});
    member.put_off_pace(now_);
  }
}

void Director::give_up() { outage_->unable = outage_->given_up = true; }

void Director::wait_for(const std::string& what) {
  std::string detail = "waiting for " + what;
  if (!outage_->fault.empty()) detail += "; " + outage_->fault;
  if (!outage_->misfit.empty()) detail += "; " + outage_->misfit;
  report(std::move(detail));
}

void Director::report(std::string detail) {
  if (detail != detail_ && !detail.empty()) spdlog::info(detail);
  detail_ = std::move(detail);
}

// ---- What others ask

Attempt Director::deployed() const {
  if (state_ == State::kLoading) return {next_.epoch, next_.proposal.placement};
  return is_running() ? served() : Attempt{};
}

Attempt Director::staged() const {
  return state_ == State::kStaging ? Attempt{next_.epoch, next_.proposal.placement} : Attempt{};
}

std::vector<Order> Director::take_orders() { return std::exchange(orders_, {}); }

bool Director::may_step() const {
  return state_ == State::kStaging ||
         (state_ == State::kServing && !crew_.any(Standing::kUnmeasured));
}

bool Director::may_measure() const {
  const bool quiet = state_ == State::kGathering || state_ == State::kRecovering ||
                     (state_ == State::kServing && scheduler_.stats().steps_in_flight == 0);
  return quiet && crew_.any(Standing::kUnmeasured);
}

Outlook Director::outlook() const {
  const bool may_regain_all = !has_served() || crew_.any(&Member::is_held_back);
  return {.ready = !outage_ || !outage_->unable,
          .accepting = has_served() && !has_given_up(),
          .recovering = has_served() && outage_ && !outage_->fault.empty(),
          .recoveries = recoveries_,
          .full_context = context_.tokens(),
          .accepted_context =
              may_regain_all ? context_.tokens() : std::min(context_.tokens(), awaited_context()),
          .detail = detail_};
}

}  // namespace shoal::director
