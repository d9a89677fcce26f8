// Workers and a cluster in one process, talking real gRPC on loopback.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "coordinator/cluster/coordinator.h"
#include "tests/support/models.h"
#include "tests/support/support.h"
#include "worker/server.h"

namespace shoal::testing {

inline constexpr std::chrono::seconds kPatience{60};

inline std::filesystem::path tiny_moe() { return test_model("tiny-qwen35moe"); }

struct Answer {
  std::vector<Token> tokens;
  std::vector<std::vector<float>> logits;
  std::optional<FinishReason> finish;
  std::string error;
};

// A slow request holds up its cluster at every token until its `answer` is asked for, so that it is
// still going when the test has made its move, however long that takes on a busy machine.
enum class Pace : uint8_t { kFull, kSlow };

// A request under way.
class Asking {
 public:
  Asking(Generator& generator, const GenerationRequest& request, Pace pace = Pace::kFull);

  void wait_for_tokens(size_t count);
  Answer answer();
  bool finished();

  RequestId id;

 private:
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    Answer answer;
    Pace pace = Pace::kFull;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// A seeded request for all logits, whose prompt depends on `seed`.
GenerationRequest request(uint32_t prompt_tokens, uint32_t max_tokens, uint64_t seed = 1);

Answer ask(Generator& generator, const GenerationRequest& request);

// Throws if it does not come true in time.
void wait_until(const std::function<bool()>& condition);

void wait_for_detail(const Cluster& cluster, const std::string& text);
size_t count_ready(const Cluster& cluster);

float largest_difference(const std::vector<float>& left, const std::vector<float>& right);

// Has one thread and a made-up speed, so that plans do not depend on the machine.
std::unique_ptr<WorkerServer> start_worker(WorkerOptions options, const TempDir& cache);

class Rig {
 public:
  explicit Rig(const std::filesystem::path& path, size_t worker_count = 0);

  // Lists it in `options`, unless it joins. Returns its address.
  std::string add_worker(const WorkerOptions& worker_options = {});

  // In place of the last one, if any.
  Cluster& start();
  Cluster& ready();
  // Returns where workers may join.
  std::string start_listening();
  void stop();

  TempDir cache;
  gguf::File file;
  ClusterOptions options;
  ModelOptions model;  // a small F32 pool, split by layers
  std::vector<std::unique_ptr<WorkerServer>> workers;
  std::unique_ptr<Coordinator> coordinator;
  Cluster* cluster = nullptr;
};

}  // namespace shoal::testing
