#include <future>

#include "proto/wire/weights/digest.h"
#include "shoal/v1/weights.grpc.pb.h"
#include "tests/worker/weights/delivery_fixture.h"

namespace shoal::testing {
namespace {

namespace fs = std::filesystem;
using cluster::WeightSource;

using WeightDelivery = WeightFolders;

TEST_F(WeightDelivery, OnLoopbackOpensTheCoordinatorsFile) {
  const Source source = source_in("a");
  const ServedStore worker({.cache_dir = cache, .on_loopback = true});
  const cluster::Delivery delivery = source.deliver(worker, source.everything());
  EXPECT_EQ(delivery.source, WeightSource::kCoordinatorPath);
  EXPECT_EQ(delivery.bytes_sent, 0U);
  EXPECT_FALSE(fs::exists(cache));
}

TEST_F(WeightDelivery, OnLoopbackRefusesAnotherFileAtTheCoordinatorsPath) {
  const Source source = source_in("a");
  fs::rename(near_copy_in("b"), source.file.parts()[0].mapping.path());
  const ServedStore worker({.cache_dir = cache, .on_loopback = true});
  EXPECT_EQ(source.deliver(worker, source.everything()).source, WeightSource::kCache);
}

TEST_F(WeightDelivery, FindsTheModelInASubfolderUnderAnyName) {
  const Source source = source_in("a");
  near_copy_in("models");
  fs::rename(copy_model("tiny-qwen35moe", root / "models/deep"), root / "models/deep/other.gguf");
  const ServedStore worker({.model_dir = root / "models", .cache_dir = cache});
  const cluster::Delivery delivery = source.deliver(worker, source.everything());
  EXPECT_EQ(delivery.source, WeightSource::kModelDir);
  EXPECT_EQ(delivery.bytes_sent, 0U);
}

TEST_F(WeightDelivery, NeverUsesAFileThatDiffersInOneByte) {
  const Source source = source_in("a");
  const fs::path local = copy_model("tiny-qwen35moe", root / "models");
  const ServedStore worker({.model_dir = root / "models", .cache_dir = cache, .on_loopback = true});
  EXPECT_EQ(source.deliver(worker, source.everything()).source, WeightSource::kModelDir);
  flip_byte(local, source.matrix_in_layer(1).offset);
  EXPECT_EQ(source.deliver(worker, source.everything()).source, WeightSource::kCache);

  const Source other(local, root / "coordinator-cache");
  const ServedStore bare({.cache_dir = cache});
  EXPECT_EQ(other.deliver(bare, other.everything()).bytes_sent,
            other.header_bytes() + total_bytes(other.everything()));
}

TEST_F(WeightDelivery, SendsOnlyTheShareAndThenOnlyWhatIsNew) {
  for (const std::string preset : {"tiny-qwen35moe", "tiny-qwen35moe-split"}) {
    const Source source = source_in(preset, preset);
    const auto start_and_deliver = [&](const std::vector<TensorSlice>& slices) {
      return source.deliver(ServedStore({.cache_dir = cache}), slices).bytes_sent;
    };
    EXPECT_EQ(start_and_deliver(source.layers(1, 2)),
              source.header_bytes() + total_bytes(source.layers(1, 2)));
    EXPECT_EQ(start_and_deliver(source.layers(1, 2)), 0U);
    EXPECT_EQ(start_and_deliver(source.layers(1, 3)), total_bytes(source.layers(2, 3)));
    const auto experts = slices_of(source.layout, {.experts = {{0, {1, 3}}, {1, {0}}}});
    EXPECT_EQ(start_and_deliver(experts),
              total_bytes(slices_of(source.layout, {.experts = {{0, {1, 3}}}})));
  }
}

TEST_F(WeightDelivery, RefusesHolesAndOldTickets) {
  const Source source = source_in("a");
  const ServedStore worker({.cache_dir = cache});
  const std::string ticket = source.deliver(worker, source.layers(1, 2)).ticket;
  EXPECT_THAT([&] { worker.store.open(ticket)->require(source.layers(1, 3)); },
              fails_with("never delivered"));
  source.deliver(worker, source.layers(1, 3));
  EXPECT_THAT([&] { worker.store.open(ticket); }, fails_with("does not hold"));
}

TEST_F(WeightDelivery, RepairsADamagedCache) {
  const Source source = source_in("a");
  const ServedStore worker({.cache_dir = cache});
  std::vector<TensorSlice> slices = source.layers(0, 1);
  slices.push_back(source.matrix_in_layer(2));
  const uint64_t all = source.deliver(worker, slices).bytes_sent;
  const fs::path copy = cached_files("model.gguf").at(0);

  flip_byte(copy, slices.back().offset);
  EXPECT_EQ(source.deliver(worker, slices).bytes_sent, slices.back().bytes());
  flip_byte(cached_files("record").at(0), 30);
  EXPECT_EQ(source.deliver(worker, slices).bytes_sent, all);
  fs::remove(copy);
  EXPECT_EQ(source.deliver(worker, slices).bytes_sent, all);
}

TEST_F(WeightDelivery, WorkersShareOneFolderAtOnce) {
  const Source source = source_in("a");
  std::vector<std::future<void>> deliveries;
  for (uint32_t first = 0; first < 3; ++first) {
    deliveries.push_back(std::async(std::launch::async, [&, first] {
      source.deliver(ServedStore({.cache_dir = cache}), source.layers(first, first + 2));
    }));
  }
  for (std::future<void>& delivery : deliveries) delivery.get();
  EXPECT_EQ(source.deliver(ServedStore({.cache_dir = cache}), source.layers(0, 4)).bytes_sent, 0U);
}

TEST_F(WeightDelivery, EvictsTheLeastRecentlyUsed) {
  const Source first = source_in("a");
  const Source second(near_copy_in("b"), cache);
  const Source third(near_copy_in("c", 2), cache);
  const uint64_t cap = total_bytes(first.everything()) * 5 / 2;
  const ServedStore worker({.cache_dir = cache, .cache_size = cap});
  const auto is_sent = [&](const Source& source) {
    return source.deliver(worker, source.everything()).bytes_sent > 0;
  };
  EXPECT_TRUE(is_sent(first));
  EXPECT_TRUE(is_sent(second));
  EXPECT_FALSE(is_sent(first));
  EXPECT_TRUE(is_sent(third));
  EXPECT_LE(cached_disk_bytes(), cap);
  EXPECT_FALSE(is_sent(first));
  EXPECT_TRUE(is_sent(second));
}

TEST_F(WeightDelivery, NeverEvictsWhatAnotherWorkerUses) {
  const Source first = source_in("a");
  const Source second(near_copy_in("b"), cache);
  const worker::WeightOptions options{.cache_dir = cache,
                                      .cache_size = total_bytes(first.everything()) * 3 / 2};
  const ServedStore worker(options);
  {
    const ServedStore busy(options);
    first.deliver(busy, first.everything());
    EXPECT_THAT([&] { second.deliver(worker, second.everything()); }, fails_with("--cache-size"));
    EXPECT_EQ(first.deliver(busy, first.everything()).bytes_sent, 0U);
  }
  EXPECT_GT(second.deliver(worker, second.everything()).bytes_sent, 0U);
}

TEST_F(WeightDelivery, GivesUpAnEarlierShareToStayWithinTheCap) {
  const Source source = source_in("a");
  const uint64_t cap = source.header_bytes() + total_bytes(source.layers(1, 2)) * 3 / 2;
  const ServedStore worker({.cache_dir = cache, .cache_size = cap});
  source.deliver(worker, source.layers(1, 2));
  source.deliver(worker, source.layers(2, 3));
  EXPECT_LE(cached_disk_bytes(), cap);
  EXPECT_THAT([&] { source.deliver(worker, source.everything()); }, fails_with("too small"));
  EXPECT_EQ(source.deliver(worker, source.layers(2, 3)).bytes_sent, 0U);
}

TEST_F(WeightDelivery, StopsIfTheCoordinatorsFileChanges) {
  const Source source = source_in("a");
  const ServedStore worker({.cache_dir = cache});
  let_file_times_advance();
  const auto overwrite = [&](uint64_t, uint64_t) {
    DiskFile(source.file.parts()[0].mapping.path(), DiskFile::Mode::kWrite)
        .write(source.layout.embedding.offset, "new");
  };
  EXPECT_THAT([&] { source.sender.deliver(worker.channel, source.everything(), overwrite); },
              fails_with("has changed"));
}

TEST_F(WeightDelivery, ReportsProgressAndCanBeStopped) {
  const Source source = source_in("a");
  const ServedStore worker({.cache_dir = cache});
  std::stop_source stop;
  stop.request_stop();
  EXPECT_THROW(source.sender.deliver(worker.channel, source.everything(), {}, stop.get_token()),
               cluster::DeliveryInterrupted);

  std::vector<uint64_t> left;
  const auto progress = [&](uint64_t sent, uint64_t total) { left.push_back(total - sent); };
  const uint64_t sent =
      source.sender.deliver(worker.channel, source.everything(), progress).bytes_sent;
  ASSERT_GE(left.size(), 2U);
  EXPECT_EQ(left.front(), sent);
  EXPECT_EQ(left.back(), 0U);
}

// A coordinator that misbehaves on cue. It offers the header and one tensor.
class ScriptedDelivery : public WeightDelivery {
 protected:
  ScriptedDelivery() {
    v1::WeightOffer::Part& part = *offer.add_parts();
    part.set_size(contents.size());
    part.set_header_size(source.header_bytes());
    part.set_digest(digest_of(contents));
    v1::WeightRange& range = *offer.add_ranges();
    range.set_offset(tensor.offset);
    range.set_size(tensor.bytes());
  }

  void send_offer() {
    v1::DeliverRequest request;
    *request.mutable_offer() = offer;
    stream->Write(request);
  }

  // The ranges that the worker wants.
  std::vector<v1::WeightRange> negotiate() {
    send_offer();
    return wanted();
  }

  std::vector<v1::WeightRange> wanted() {
    const v1::DeliverResponse response = read();
    return {response.want_ranges().ranges().begin(), response.want_ranges().ranges().end()};
  }

  void send_chunk(const v1::WeightRange& range, bool damaged = false) {
    v1::DeliverRequest request;
    v1::WeightChunk& chunk = *request.mutable_chunk();
    chunk.set_offset(range.offset());
    chunk.set_data(contents.substr(range.offset(), range.size()));
    chunk.set_digest(digest_of(chunk.data()));
    if (damaged) chunk.mutable_data()->back() ^= 1;
    stream->Write(request);
  }

  v1::DeliverResponse read() {
    v1::DeliverResponse response;
    stream->Read(&response);
    return response;
  }

  std::string hang_up() {
    stream->WritesDone();
    return stream->Finish().error_message();
  }

  static std::string digest_of(std::string_view data) {
    return std::string(weights::Digest::of(data).view());
  }

  Source source = source_in("a");
  std::string contents = read_file(source.file.parts()[0].mapping.path());
  TensorSlice tensor = source.matrix_in_layer(1);
  v1::WeightOffer offer;
  ServedStore worker{{.cache_dir = cache}};
  grpc::ClientContext context;
  std::unique_ptr<v1::Weights::Stub> stub = v1::Weights::NewStub(worker.channel);
  std::unique_ptr<grpc::ClientReaderWriter<v1::DeliverRequest, v1::DeliverResponse>> stream =
      stub->Deliver(&context);
};

TEST_F(ScriptedDelivery, ResumesWhereTheLinkBroke) {
  send_chunk(negotiate().at(0));
  hang_up();
  EXPECT_EQ(source.deliver(worker, {tensor}).bytes_sent, tensor.bytes());
}

TEST_F(ScriptedDelivery, AsksAgainForADamagedChunk) {
  const std::vector<v1::WeightRange> ranges = negotiate();
  send_chunk(ranges.at(0));
  send_chunk(ranges.at(1), true);
  const std::vector<v1::WeightRange> again = wanted();
  ASSERT_EQ(again.size(), 1U);
  send_chunk(again[0]);
  EXPECT_TRUE(read().has_ready());
  EXPECT_EQ(hang_up(), "");
  EXPECT_EQ(source.deliver(worker, {tensor}).bytes_sent, 0U);
}

TEST_F(ScriptedDelivery, GivesUpOnChunksThatStayDamaged) {
  std::vector<v1::WeightRange> ranges = negotiate();
  for (int round = 0; round < 10 && !ranges.empty(); ++round, ranges = wanted()) {
    for (const v1::WeightRange& range : ranges) send_chunk(range, true);
  }
  EXPECT_THAT(hang_up(), ::testing::HasSubstr("failed their checksums"));
}

TEST_F(ScriptedDelivery, RefusesAChunkThatItDidNotAskFor) {
  send_chunk(negotiate().at(1));
  EXPECT_THAT(hang_up(), ::testing::HasSubstr("not asked for"));
}

TEST_F(ScriptedDelivery, RefusesARangeThatWrapsAround) {
  offer.mutable_ranges(0)->set_size(UINT64_MAX);
  send_offer();
  EXPECT_THAT(hang_up(), ::testing::HasSubstr("outside the model"));
}

TEST_F(ScriptedDelivery, RefusesAPartThatIsNotThere) {
  offer.mutable_ranges(0)->set_part(1);
  send_offer();
  EXPECT_THAT(hang_up(), ::testing::HasSubstr("outside the model"));
}

TEST_F(ScriptedDelivery, RefusesAChunkBeforeAnOffer) {
  send_chunk(offer.ranges(0));
  EXPECT_THAT(hang_up(), ::testing::HasSubstr("out of turn"));
}

TEST_F(ScriptedDelivery, TakesNoPathFromAMessage) {
  offer.set_local_path("../../escaped.gguf");
  offer.mutable_parts(0)->set_digest("../../../escaped");
  send_offer();
  for (const v1::WeightRange& range : wanted()) send_chunk(range);
  EXPECT_TRUE(read().has_ready());
  EXPECT_EQ(hang_up(), "");
  EXPECT_EQ(cached_files("model.gguf").size(), 1U);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
    EXPECT_EQ(entry.path().string().find("escaped"), std::string::npos);
  }
}

}  // namespace
}  // namespace shoal::testing
