// Bytes that go bad in the cache after they were delivered.
#include <deque>

#include "engine/backend/backend.h"
#include "engine/backend/devices.h"
#include "proto/event_loop.h"
#include "proto/wire.h"
#include "tests/worker/weights/delivery_fixture.h"
#include "worker/server.h"

namespace shoal::testing {
namespace {

using CacheDamage = WeightFolders;

TEST_F(CacheDamage, NoDamagedByteIsGivenOutAndOneDeliveryMendsAll) {
  const Source source = source_in("a");
  const ServedStore worker({.cache_dir = cache});
  const TensorSlice sound = source.layout.layers[0].mixer_output;
  const TensorSlice bad = source.layout.layers[1].mixer_output;
  const TensorSlice worse = source.layout.layers[2].mixer_output;
  const auto held = worker.store.open(source.deliver(worker, {sound, bad, worse}).ticket);
  flip_byte(cached_files("model.gguf").at(0), bad.offset + bad.bytes() - 1);
  flip_byte(cached_files("model.gguf").at(0), worse.offset);

  EXPECT_TRUE(source.reads_true_bytes(*held, {sound}));
  EXPECT_THROW(source.reads_true_bytes(*held, {bad.take_rows(0, 1)}), worker::WeightsDamaged);
  EXPECT_EQ(source.deliver(worker, {sound, bad, worse}).bytes_sent, bad.bytes() + worse.bytes());
}

TEST_F(CacheDamage, ADiskThatSpoilsEveryDeliveryIsNamed) {
  const Source source = source_in("a");
  // An empty folder of models keeps it from opening the coordinator's file.
  const WorkerServer worker(make_cpu_backend({.threads = 1}),
                            {.model_dir = root / "none", .cache_dir = cache});
  EventLoop loop({});
  const WorkerStream::Ptr stream = loop.dial_worker(worker.address());
  std::deque<v1::Report> reports;
  stream->on_message = [&](v1::Report& report) {
    if (!report.has_load_progress()) reports.push_back(report);
  };
  stream->on_end = [&](const std::string&) { reports.emplace_back(); };
  const auto ask = [&](v1::Command command) {
    command.set_epoch(1);
    stream->send(command);
    while (reports.empty()) loop.wait();
    return std::exchange(reports, {}).front();
  };

  v1::Command command;
  command.mutable_hello()->set_protocol_version(kProtocolVersion);
  command.mutable_hello()->set_heartbeat_timeout_ms(600'000);
  ASSERT_TRUE(ask(command).has_welcome());
  const ModelConfig& config = source.layout.config;
  *command.mutable_prepare()->mutable_share() =
      to_wire(share_of_layers(config, 0, config.layers()));
  *command.mutable_prepare()->mutable_capacity() = to_wire(Capacity{1, 1, 1, 1});

  int deliveries = 0;
  v1::Report report = ask(command);
  for (; report.has_prepared() && deliveries < 10; ++deliveries, report = ask(command)) {
    EXPECT_FALSE(report.prepared().holds_share());
    command.mutable_load()->set_ticket(
        source.sender.deliver(open_channel(worker.address(), {}), source.everything()).ticket);
    flip_byte(cached_files("model.gguf").at(0), source.layout.layers[5].mixer_output.offset);
  }
  EXPECT_EQ(deliveries, 4);
  EXPECT_THAT(report.fault().cause(), ::testing::HasSubstr("suspect the disk"));
  EXPECT_THAT(report.fault().cause(), ::testing::HasSubstr(cache.string()));
}

}  // namespace
}  // namespace shoal::testing
