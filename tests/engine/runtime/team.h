// The partners of a tensor split, each on a thread of its own, exchanging through memory.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>

#include "coordinator/planner/tensor_split.h"
#include "tests/engine/runtime/shards.h"

namespace shoal::testing {

class Team {
 public:
  // Portions are in proportion to `weights`. The first partner runs on `first`, if that is given.
  Team(const Model& model, const std::vector<double>& weights, const Capacity& capacity,
       std::unique_ptr<Backend> first = nullptr) {
    const ModelConfig& config = model.layout.config;
    for (const Portion& portion : planning::deal_portions(model.layout, weights)) {
      members_.emplace_back(*this, model, share_of_layers(config, 0, config.layers(), portion),
                            capacity,
                            first ? std::exchange(first, nullptr) : make_cpu_backend({1}));
    }
  }

  // Every partner must draw the same.
  std::vector<Draw> sample(const Batch& batch, std::span<const SampleRequest> requests) {
    std::vector<std::future<std::vector<Draw>>> results;
    for (Member& member : members_) {
      results.push_back(std::async(std::launch::async, [&] {
        return member.shard.sample(batch, {}, requests, {.partners = &member});
      }));
    }
    const std::vector<Draw> draws = results[0].get();
    for (auto& result : std::span(results).subspan(1)) {
      EXPECT_TRUE(std::ranges::equal(result.get(), draws, {}, &Draw::sample, &Draw::sample));
    }
    return draws;
  }

  GuesserWork guesser_work() const { return members_[0].shard.guesser_work(); }
  size_t exchanges() const { return members_[0].sent.size(); }
  size_t last_message_values() const { return members_[0].sent.back().size(); }

  bool overlapping = false;

 private:
  struct Member final : Partners {
    Member(Team& own, const Model& model, const Share& share, const Capacity& capacity,
           std::unique_ptr<Backend> device)
        : team(own),
          place(own.members_.size()),
          backend(std::move(device)),
          shard(model.load(*backend, share, capacity)) {}

    uint32_t rank() const override { return place; }
    bool overlaps(uint32_t /*rows*/) const override { return team.overlapping; }

    void send(size_t count, const std::function<void(std::span<float>)>& fill) override {
      Values message(count);
      fill(message);
      const std::scoped_lock lock(team.mutex_);
      sent.push_back(std::move(message));
      team.changed_.notify_all();
    }

    std::span<const std::span<const float>> receive() override {
      std::unique_lock lock(team.mutex_);
      values.clear();
      for (const Member& member : team.members_) {
        const auto arrived = [&] { return member.sent.size() > received; };
        if (!team.changed_.wait_for(lock, std::chrono::minutes(1), arrived)) fail("no partner");
        values.emplace_back(member.sent[received]);
      }
      ++received;
      return values;
    }

    Team& team;
    uint32_t place;
    std::unique_ptr<Backend> backend;
    Shard shard;
    std::deque<Values> sent;
    size_t received = 0;
    std::vector<std::span<const float>> values;
  };

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Member> members_;
};

}  // namespace shoal::testing
