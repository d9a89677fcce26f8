#include "cli/flags/cluster_flags.h"

#include <algorithm>

#include "cli/flags/link_flags.h"
#include "cli/flags/llama_flags.h"
#include "cli/flags/rope_flags.h"

namespace shoal::cli {

void ClusterFlags::declare(Flags& flags, std::string context_help) {
  flags.group("Workers (with none of the first three, they run inside this process)");
  flags.value("--workers,--rpc", "HOST:PORT,...", cluster.workers,
              "Running workers; a name stands for all its addresses");
  flags.count("--local-workers", local.count, 0, "Start this many worker processes here");
  flags.value("--cluster-listen", "HOST:PORT", cluster.listen, "Where `shoal worker --join` calls");
  flags.value("-dev,--device", "NAME,...", devices,
              "For workers started here: cpu, cuda:N or hip:N (default: auto, the GPUs if any)");
  gpu.declare(flags);
  flags.count("-t,--threads", local.threads, 0,
              "Threads for each worker started here (default: the cores, shared out)");
  flags.size("--memory", local.memory_bytes,
             "Memory for each worker started here (default: what is usable, shared out)");
  flags.toggle("--pin", local.pin, "Give each of the --local-workers cores of its own");

  declare_link_flags(flags, cluster.security);
  declare_plan(flags, std::move(context_help));
}

void ClusterFlags::declare_plan(Flags& flags, std::string context_help) {
  flags.group("Plan (the planner chooses what is not given)");
  PlanOptions& plan = model.plan;
  flags.choice("--split", plan.split,
               {{"auto", Split::kAuto},
                {"layers", Split::kLayers},
                {"experts", Split::kExperts},
                {"tensor", Split::kTensor}},
               "How to divide the model; all but auto use every worker, in order");
  flags.count("--stage-workers", plan.stage_workers, 0,
              "In a tensor split, the workers that share each range of layers");
  flags.count("-c,--ctx-size", plan.context_tokens, 0, std::move(context_help));
  flags.count("-np,--parallel", plan.slots, 0, "Requests that run at once");
  flags.count("-ub,--ubatch-size", micro_batch_tokens, 0, "The most tokens in one step");
  flags.count("-b,--batch-size", batch_tokens, 0, "An upper limit on -ub");
  declare_cache_type(flags, "-ctk,--cache-type-k", plan.key_type, "How the KV cache holds keys");
  declare_cache_type(flags, "-ctv,--cache-type-v", plan.value_type, "How it holds values");
  flags.add({.names = "-ctxcp,--ctx-checkpoints,--swa-checkpoints",
             .value_name = "N",
             .help = "The most snapshots of recurrent state to keep for reuse, times -np",
             .default_text = concat(plan.snapshots.per_slot),
             .set = [&plan](const std::string& text) {
               plan.snapshots.per_slot = static_cast<uint32_t>(parse_integer(text, 0, INT32_MAX));
             }});
  flags.add({.names = "-cram,--cache-ram",
             .value_name = "MIB",
             .help = "The most memory for those, over all workers; -1 for no limit (default: a "
                     "tenth, up to 8192)",
             .set = [&plan](const std::string& text) {
               const int64_t mebibytes = parse_integer(text, -1, INT32_MAX);
               plan.snapshots.bytes =
                   mebibytes < 0 ? UINT64_MAX : static_cast<uint64_t>(mebibytes) << 20;
             }});
  offload.declare(flags);
  drafts.declare(flags, plan.drafts);
  declare_rope_flags(flags, model.rope);
}

void ClusterFlags::open_draft_file(const ModelFlags& named) {
  model.draft_file = drafts.open_file(named, model.plan.drafts);
}

PlanOptions ClusterFlags::plan_options() const {
  // With llama.cpp, a large -b alone leaves steps at this size.
  constexpr uint32_t kUsualMicroBatch = 512;
  PlanOptions plan = model.plan;
  plan.step_tokens = micro_batch_tokens;
  if (batch_tokens > 0) {
    plan.step_tokens =
        std::min(batch_tokens, micro_batch_tokens > 0 ? micro_batch_tokens : kUsualMicroBatch);
  }
  return plan;
}

}  // namespace shoal::cli
