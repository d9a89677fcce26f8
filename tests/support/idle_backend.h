#pragma once

#include "engine/backend/host_backend.h"

namespace shoal::testing {

// Has real buffers, and leaves them alone: it loads nothing and computes nothing.
class IdleBackend : public HostBackend {
 public:
  DeviceSpeed measure_speed() override { return {}; }
  void reserve_workspace(uint64_t) override {}
  void load_rows(const Matrix&, uint32_t, uint32_t, std::span<const std::byte>) override {}
  void embed(const Matrix&, uint32_t, Rows) override {}
  void attend(const AttentionConfig&, Rows, Rows, Rows, const KvCache&, const Buffer*,
              Rows) override {}
  void record(Rows, const Records&) override {}
  void pool(const Pooling&, const PoolInputs&, Rows) override {}
  void pick(const Picking&, Rows, Rows, const Records&, const Buffer&) override {}
  void attend_both_ways(const AttentionConfig&, Rows, Rows, Rows, Rows) override {}
  void attend_within(const AttentionConfig&, Rows, const Reach&, Rows) override {}
  void remember(const Recent&) override {}
  void convolve(Rows, const Convolution&, Rows) override {}
  void delta_rule(const DeltaNetConfig&, const DeltaRuleInputs&, const RecurrentCache&,
                  Rows) override {}
  void route_by_token(Rows, const Routing&, const Buffer&, const Buffer&, const Buffer&) override {}
  void norm(Rows, const Buffer&, float, Rows) override {}
  void layer_norm(Rows, const Buffer&, const Buffer&, float) override {}
  void add_squares(Rows, float, Rows, uint32_t) override {}
  void norm_by(Rows, Rows, uint32_t, const Buffer&, float) override {}
  void silu(Rows, float) override {}
  void gelu(Rows) override {}
  void project(Rows, std::span<const Projection>) override {}
  void project_groups(Rows, const Matrix&, Rows) override {}
  void rotate(const Rotation&, Rows) override {}
  void feed_forward(const FeedForward&, Rows, const Buffer*, Rows) override {}
  void route(Rows, const Routing&, const Buffer*, const Buffer&, const Buffer&) override {}
  void run_experts(const ExpertBank&, Rows, uint32_t, const Buffer&, Rows) override {}
  void fill_streams(Rows, Rows) override {}
  void norm_streams(Rows, uint32_t, const Buffer&, float, Rows) override {}
  void read_gated(Rows, Rows, Rows, Rows) override {}
  void read_balanced(Rows, const StreamBalance&, Rows, Rows) override {}
  void write_streams(Rows, Rows, Rows) override {}
  void weigh_by_match(Rows, Rows, Rows, Rows) override {}
};

}  // namespace shoal::testing
