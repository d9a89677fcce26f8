// Workers and coordinators that come and go.
#include <atomic>
#include <future>

#include "tests/coordinator/cluster/rig.h"

namespace shoal::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::HasSubstr;

// Long enough that it is still going when the cluster changes.
GenerationRequest lasting_request() { return request(40, 400); }

TEST(Membership, AnExplicitSplitWaitsForAWorkerThatStartsLate) {
  Rig rig(tiny_moe(), 2);
  const std::string late = rig.options.workers[1];
  rig.workers[1].reset();
  rig.options.faults.gather_time = 0s;
  Asking early(rig.start(), request(5, 3));
  wait_for_detail(*rig.cluster, "waiting for worker " + late + " (Connection refused)");
  EXPECT_FALSE(rig.cluster->wait_until_ready(200ms));

  rig.workers[1] = start_worker({.listen = late}, rig.cache);
  EXPECT_EQ(early.answer().tokens.size(), 3U);
  EXPECT_EQ(count_ready(*rig.cluster), 2U);
}

TEST(Membership, AnAutomaticSplitStartsWithoutAnAbsentWorker) {
  Rig rig(tiny_moe(), 2);
  rig.workers[0].reset();
  rig.model.plan.split = Split::kAuto;
  rig.options.faults.gather_time = 50ms;
  EXPECT_EQ(ask(rig.ready(), request(5, 3)).tokens.size(), 3U);
  EXPECT_EQ(rig.cluster->status().workers[0].state, WorkerState::kConnecting);
}

TEST(Membership, AWorkerServesOneCoordinatorAtATime) {
  Rig rig(tiny_moe(), 2);
  const Answer expected = ask(rig.ready(), request(5, 3));
  const Coordinator other(rig.options, {{&rig.file, rig.model}});
  Cluster& second = other.cluster();
  wait_for_detail(second, "serving another coordinator");
  EXPECT_EQ(ask(*rig.cluster, request(5, 3)).tokens, expected.tokens);

  const Asking unfinished(*rig.cluster, lasting_request());
  rig.stop();
  ASSERT_TRUE(second.wait_until_ready(kPatience));
  EXPECT_EQ(ask(second, request(5, 3)).tokens, expected.tokens);
}

TEST(Membership, AStreamGoesOnUnchangedWhenAWorkerJoins) {
  Rig rig(tiny_moe(), 1);
  rig.options.listen = "127.0.0.1:0";
  const Answer expected = ask(rig.ready(), lasting_request());

  Asking asking(*rig.cluster, lasting_request(), Pace::kSlow);
  asking.wait_for_tokens(2);
  rig.add_worker({.join = rig.coordinator->listen_address()});
  wait_until([&] { return rig.cluster->status().epoch == 2; });
  EXPECT_FALSE(asking.finished());
  const Answer actual = asking.answer();
  EXPECT_EQ(count_ready(*rig.cluster), 2U);
  EXPECT_EQ(actual.tokens, expected.tokens);
  EXPECT_TRUE(actual.logits == expected.logits);
}

TEST(Membership, AJoinedWorkerFindsTheNextCoordinator) {
  Rig rig(tiny_moe());
  rig.options.listen = "127.0.0.1:0";
  rig.options.listen = rig.start_listening();
  wait_for_detail(*rig.cluster, "a worker to join");
  rig.add_worker({.join = rig.options.listen});
  EXPECT_TRUE(rig.cluster->wait_until_ready(kPatience));
  EXPECT_EQ(ask(rig.ready(), request(5, 3)).tokens.size(), 3U);
}

TEST(Membership, AJoinerIsDialledWhereItAdvertises) {
  Rig rig(tiny_moe(), 1);
  const std::string advertised = std::exchange(rig.options.workers, {}).front();
  rig.options.listen = "127.0.0.1:0";
  rig.add_worker({.join = rig.start_listening(), .advertise = advertised});
  ASSERT_TRUE(rig.cluster->wait_until_ready(kPatience));
  const std::vector<WorkerStatus> workers = rig.cluster->status().workers;
  ASSERT_EQ(workers.size(), 1U);
  EXPECT_EQ(workers[0].address, advertised);

  EXPECT_THAT([&] { rig.add_worker({.advertise = "127.0.0.1:0"}); }, fails_with("name the port"));
}

TEST(Membership, AWildcardStandsForTheAddressThatTheJoinCameFrom) {
  Rig rig(tiny_moe(), 1);
  const std::string address = std::exchange(rig.options.workers, {}).front();
  rig.options.listen = "127.0.0.1:0";
  rig.add_worker({.join = rig.start_listening(),
                  .advertise = concat("0.0.0.0:", parse_address(address).port)});
  ASSERT_TRUE(rig.cluster->wait_until_ready(kPatience));
  EXPECT_EQ(rig.cluster->status().workers.at(0).address, address);
}

TEST(Membership, AWorkerWithNoRoomForAShareForcesNoNewPlan) {
  const TempDir empty;
  Rig rig(tiny_moe(), 1);
  rig.options.listen = "127.0.0.1:0";
  rig.ready();
  const std::string door = rig.coordinator->listen_address();
  rig.add_worker({.model_dir = empty.path(), .cache_size = 1000, .join = door});
  wait_until([&] {
    const std::vector<WorkerStatus> workers = rig.cluster->status().workers;
    return workers.size() == 2 && workers[1].state == WorkerState::kSpare;
  });
  // No step runs until it has been measured and considered.
  EXPECT_EQ(ask(*rig.cluster, request(5, 3)).tokens.size(), 3U);
  EXPECT_EQ(rig.cluster->status().epoch, 1U);

  rig.workers[1].reset();
  rig.add_worker({.join = door});
  wait_until([&] { return count_ready(*rig.cluster) == 2; });
}

TEST(Membership, ANewcomerThatIsOfNoUseChangesNothing) {
  Rig rig(tiny_moe(), 1);
  rig.options.listen = "127.0.0.1:0";
  rig.model.plan.split = Split::kAuto;
  rig.ready();
  rig.add_worker({.memory_bytes = 1000, .join = rig.coordinator->listen_address()});
  wait_until([&] {
    const std::vector<WorkerStatus> workers = rig.cluster->status().workers;
    return workers.size() == 2 && workers[1].state == WorkerState::kSpare;
  });
  // No step runs until it has been measured and considered.
  EXPECT_EQ(ask(*rig.cluster, request(5, 3)).tokens.size(), 3U);
  EXPECT_EQ(rig.cluster->status().epoch, 1U);
}

TEST(Membership, ANameStandsForAllItsAddressesAsTheyChange) {
  Rig rig(tiny_moe());
  const std::string port = std::to_string(parse_address(rig.add_worker()).port);
  rig.add_worker({.listen = "127.0.0.2:" + port});
  rig.add_worker({.listen = "127.0.0.3:" + port});
  const auto grown = std::make_shared<std::atomic<bool>>();
  rig.options.workers = {"workers.test:" + port};
  rig.options.resolve_interval = 20ms;
  rig.options.resolve = [grown](const std::string& name) {
    EXPECT_EQ(name, "workers.test");
    std::vector<std::string> hosts = {"127.0.0.2", "127.0.0.1"};
    if (*grown) hosts.emplace_back("127.0.0.3");
    return hosts;
  };
  const Answer expected = ask(rig.ready(), request(5, 3));
  EXPECT_EQ(count_ready(*rig.cluster), 2U);
  *grown = true;
  wait_until([&] { return count_ready(*rig.cluster) == 3; });
  EXPECT_EQ(ask(*rig.cluster, request(5, 3)).tokens, expected.tokens);
}

TEST(Membership, OneWorkerAtTwoAddressesCountsOnce) {
  Rig rig(tiny_moe(), 1);
  const uint16_t port = parse_address(rig.options.workers[0]).port;
  rig.options.workers.push_back(concat("localhost:", port));
  rig.options.workers.push_back(concat("[::ffff:127.0.0.1]:", port));
  EXPECT_EQ(rig.ready().status().workers.size(), 1U);
}

TEST(Loss, AStreamGoesOnUnchangedOverTheSurvivors) {
  const Answer expected = ask(Rig(tiny_moe(), 1).ready(), lasting_request());
  for (const size_t victim : {0, 1, 2}) {
    Rig rig(tiny_moe(), 3);
    Asking asking(rig.ready(), lasting_request(), Pace::kSlow);
    asking.wait_for_tokens(5);
    rig.workers[victim].reset();
    EXPECT_EQ(asking.answer().tokens, expected.tokens) << victim;
    EXPECT_EQ(rig.cluster->status().workers[victim].state, WorkerState::kLost);
    EXPECT_EQ(count_ready(*rig.cluster), 2U);
  }
}

TEST(Loss, OfAnExpertHostEndsNoStream) {
  Rig rig(tiny_moe(), 3);
  rig.model.plan.split = Split::kExperts;
  Asking asking(rig.ready(), lasting_request(), Pace::kSlow);
  asking.wait_for_tokens(5);
  rig.workers[rig.cluster->placement()->plan.stages[0].holdings.back().worker].reset();
  EXPECT_EQ(asking.answer().tokens.size(), 400U) << asking.answer().error;
  EXPECT_GT(rig.cluster->status().epoch, 1U);
}

// Two workers, neither of which can hold the model.
class LossOfANeededWorker : public ::testing::Test {
 protected:
  LossOfANeededWorker() {
    const Footprint whole = Rig(tiny_moe(), 1).ready().status().workers[0].footprint;
    options_.memory_bytes = whole.scratch + (whole.total() - whole.scratch) * 6 / 10;
    rig_.add_worker(options_);
    options_.listen = rig_.add_worker(options_);
  }

  Rig rig_{tiny_moe()};
  WorkerOptions options_;
};

TEST_F(LossOfANeededWorker, IsReplayedWhenItReturnsAndTheOtherDoesNotReload) {
  const Answer expected = ask(rig_.ready(), lasting_request());
  Asking asking(*rig_.cluster, lasting_request(), Pace::kSlow);
  asking.wait_for_tokens(5);
  rig_.workers[1].reset();
  wait_for_detail(*rig_.cluster, "does not fit");
  EXPECT_FALSE(rig_.cluster->status().ready);
  EXPECT_FALSE(asking.finished());

  rig_.workers[1] = start_worker(options_, rig_.cache);
  EXPECT_EQ(asking.answer().tokens, expected.tokens);
  EXPECT_EQ(rig_.cluster->status().workers[0].loads, 1U);
  EXPECT_EQ(rig_.cluster->status().workers[1].loads, 2U);
}

TEST_F(LossOfANeededWorker, FailsRequestsByNameAndHealsLater) {
  rig_.options.faults.recovery_timeout = 1s;
  Asking asking(rig_.ready(), lasting_request(), Pace::kSlow);
  asking.wait_for_tokens(5);
  rig_.workers[1].reset();
  EXPECT_THAT(asking.answer().error, HasSubstr("waiting for worker " + options_.listen));
  EXPECT_THAT(ask(*rig_.cluster, request(5, 3)).error, HasSubstr(options_.listen));

  rig_.workers[1] = start_worker(options_, rig_.cache);
  ASSERT_TRUE(rig_.cluster->wait_until_ready(kPatience));
  EXPECT_EQ(ask(*rig_.cluster, request(5, 3)).tokens.size(), 3U);
}

TEST_F(LossOfANeededWorker, WaitsIfItDrainsUntilTheOpenRequestsHaveEnded) {
  Asking asking(rig_.ready(), lasting_request(), Pace::kSlow);
  asking.wait_for_tokens(2);
  auto drained = std::async(std::launch::async, [&] { return rig_.workers[1]->drain(kPatience); });
  wait_until([&] { return rig_.cluster->status().workers[1].state == WorkerState::kDraining; });
  EXPECT_EQ(asking.answer().tokens.size(), 400U);
  EXPECT_TRUE(drained.get());
  wait_for_detail(*rig_.cluster, "does not fit");
  EXPECT_EQ(rig_.cluster->status().epoch, 1U);
}

TEST_F(LossOfANeededWorker, IsNotPutOffForEverByADrain) {
  Asking asking(rig_.ready(), lasting_request(), Pace::kSlow);
  asking.wait_for_tokens(2);
  EXPECT_FALSE(rig_.workers[1]->drain(200ms));
}

TEST(Weights, GoOnceToAWorkerThatLacksThem) {
  const TempDir empty;
  Rig rig(tiny_moe(), 1);
  rig.add_worker({.model_dir = empty.path()});
  const Answer expected = ask(rig.ready(), request(5, 3));
  const std::vector<WorkerStatus> workers = rig.cluster->status().workers;
  uint64_t share_bytes = 0;
  for (const TensorSlice& slice : slices_of(read_layout(rig.file), workers[1].share)) {
    share_bytes += slice.bytes();
  }
  EXPECT_EQ(workers[0].received_weight_bytes, 0U);
  EXPECT_GE(workers[1].received_weight_bytes, share_bytes);
  EXPECT_LT(workers[1].received_weight_bytes, std::filesystem::file_size(tiny_moe()) * 7 / 10);

  rig.stop();
  rig.workers[1].reset();
  rig.workers[1] =
      start_worker({.listen = workers[1].address, .model_dir = empty.path()}, rig.cache);
  EXPECT_EQ(ask(rig.ready(), request(5, 3)).tokens, expected.tokens);
  EXPECT_EQ(rig.cluster->status().workers[1].received_weight_bytes, 0U);
}

TEST(Weights, ThatAWorkerCannotKeepAreAnErrorThatNamesIt) {
  const TempDir empty;
  Rig rig(tiny_moe());
  const std::string address = rig.add_worker({.model_dir = empty.path(), .cache_size = 1000});
  EXPECT_THAT([&] { rig.ready(); }, fails_with("worker " + address));
}

TEST(Survey, DescribesWorkersAndTheirLinks) {
  Rig rig(tiny_moe(), 1);
  rig.add_worker({.memory_bytes = 12345});
  const std::vector<WorkerDescription> workers = survey_workers(rig.options);
  ASSERT_EQ(workers.size(), 2U);
  EXPECT_EQ(workers[1].name, rig.options.workers[1]);
  EXPECT_EQ(workers[1].memory_bytes, 12345U);
  EXPECT_EQ(workers[1].speed.decode_bytes_per_second, 1e8);
  EXPECT_EQ(workers[0].machine.id, workers[1].machine.id);
  for (const Link& link : {workers[0].link, workers[1].link, workers[1].peers.at(0)}) {
    EXPECT_GT(link.round_trip_seconds, 0);
    EXPECT_GT(link.bytes_per_second, 0);
  }

  rig.workers[0].reset();
  EXPECT_THAT([&] { survey_workers(rig.options, 100ms); }, fails_with(rig.options.workers[0]));
}

}  // namespace
}  // namespace shoal::testing
