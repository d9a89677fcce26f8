// Bytes that go bad in the cache after they were delivered.
#include <string>

#include "engine/backend/backend.h"
#include "engine/backend/devices.h"
#include "proto/wire/weights/cache_dir.h"
#include "proto/wire/weights/digest.h"
#include "tests/worker/weights/scripted_session.h"
#include "worker/server.h"

namespace shoal::testing {
namespace {

using CacheDamage = WeightFolders;

TEST_F(CacheDamage, NoDamagedByteIsGivenOutAndOneDeliveryMendsAll) {
  const Source source = source_in("a");
  const ServedStore worker({.cache_dir = cache});
  const TensorSlice sound = source.matrix_in_layer(0);
  const TensorSlice bad = source.matrix_in_layer(1);
  const TensorSlice worse = source.matrix_in_layer(2);
  const auto held = worker.store.open(source.deliver(worker, {sound, bad, worse}).ticket);
  flip_byte(cached_files("model.gguf").at(0), bad.offset + bad.bytes() - 1);
  flip_byte(cached_files("model.gguf").at(0), worse.offset);

  EXPECT_TRUE(source.reads_true_bytes(*held, {sound}));
  EXPECT_THROW(source.reads_true_bytes(*held, {bad.take_rows(0, 1)}), worker::WeightsDamaged);
  EXPECT_EQ(source.deliver(worker, {sound, bad, worse}).bytes_sent, bad.bytes() + worse.bytes());
}

TEST_F(CacheDamage, ALocalCopyThatHasRottedIsPassedOverOnceAStepHasNoticed) {
  const Source source = source_in("a");
  // Rot leaves a file's identity, and so the digest that is remembered under it.
  const DiskFile rotten(near_copy_in("models"), DiskFile::Mode::kRead);
  std::filesystem::create_directories(cache / weights::kDigestFolder);
  write_file(cache / weights::kDigestFolder / weights::identity_of(rotten).hex(),
             weights::Digest::of(source.contents[0]).view());
  const ServedStore worker({.model_dir = root / "models", .cache_dir = cache});
  const cluster::Delivery first = source.sender.deliver(worker.channel, source.everything());
  ASSERT_EQ(first.source, cluster::WeightSource::kModelDir);

  worker.store.open(first.ticket)->note_damage();
  for (int delivery = 0; delivery < 2; ++delivery) {
    EXPECT_EQ(source.deliver(worker, source.everything()).source, cluster::WeightSource::kCache);
  }
}

TEST_F(CacheDamage, ADiskThatSpoilsEveryDeliveryIsNamed) {
  const Source source = source_in("a");
  // An empty folder of models keeps it from opening the coordinator's file.
  const WorkerServer worker([] { return make_cpu_backend({.threads = 1}); },
                            {.model_dir = root / "none", .cache_dir = cache});
  ScriptedSession session(worker.address(), source);
  int deliveries = 0;
  v1::Report report = session.prepare();
  for (; report.has_prepared() && deliveries < 10; ++deliveries) {
    EXPECT_FALSE(report.prepared().holds_share());
    const std::string ticket = session.deliver();
    flip_byte(cached_files("model.gguf").at(0), source.matrix_in_layer(5).offset);
    report = session.load(ticket);
  }
  EXPECT_EQ(deliveries, 4);
  EXPECT_THAT(report.fault().cause(), ::testing::HasSubstr("suspect the disk"));
  EXPECT_THAT(report.fault().cause(), ::testing::HasSubstr(cache.string()));
}

}  // namespace
}  // namespace shoal::testing
