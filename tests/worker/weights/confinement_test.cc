// Whatever path an offer names, a worker opens nothing outside its folders. The kernel is the
// witness. The one exception is the coordinator's own file, for a worker on loopback.
#include <sys/inotify.h>

#include <array>

#include "proto/wire/weights/digest.h"
#include "shoal/v1/weights.grpc.pb.h"
#include "tests/worker/weights/delivery_fixture.h"

namespace shoal::testing {
namespace {

namespace fs = std::filesystem;

class Confinement : public ::testing::Test {
 protected:
  Confinement() { fs::create_directory(models); }

  // Offers `target` under `name`, with all that would let the worker take it for the model.
  // Returns whether the worker opened it.
  bool opens(worker::WeightOptions options, const fs::path& name, const fs::path& target) const {
    v1::DeliverRequest request;
    request.mutable_offer()->set_local_path(name.string());
    v1::WeightOffer::Part& part = *request.mutable_offer()->add_parts();
    part.set_size(fs::is_regular_file(target) ? fs::file_size(target) : 0);
    part.set_header_size(gguf::File(outside).parts()[0].data_offset);
    part.set_digest(std::string(weights::Digest::of(read_file(outside)).view()));
    const DiskFile model(outside, DiskFile::Mode::kRead);
    part.set_identity(std::string(weights::identity_of(model).view()));

    const FileDescriptor witness(inotify_init1(IN_NONBLOCK | IN_CLOEXEC));
    EXPECT_GE(inotify_add_watch(witness.get(), target.c_str(), IN_OPEN), 0);
    options.cache_dir = root / "cache";
    const ServedStore worker(options);
    grpc::ClientContext context;
    const auto stream = v1::Weights::NewStub(worker.channel)->Deliver(&context);
    stream->Write(request);
    v1::DeliverResponse response;
    stream->Read(&response);  // by its answer or its refusal, it has looked for a copy
    context.TryCancel();
    std::array<char, 4096> events{};
    return read(witness.get(), events.data(), events.size()) > 0;
  }

  TempDir folder;
  fs::path root = folder.path();
  fs::path models = root / "models";
  fs::path outside = copy_model("tiny-qwen35moe", root / "outside");
};

TEST_F(Confinement, OnlyLoopbackWithNoModelFolderOpensTheCoordinatorsPath) {
  EXPECT_TRUE(opens({.on_loopback = true}, outside, outside));
  EXPECT_FALSE(opens({.on_loopback = false}, outside, outside));
  EXPECT_FALSE(opens({.model_dir = models, .on_loopback = true}, outside, outside));
}

TEST_F(Confinement, NoNameLeadsOutOfTheModelFolder) {
  fs::create_directory_symlink(outside.parent_path(), models / "door");
  const fs::path upwards = fs::path("..") / "outside" / outside.filename();
  for (const fs::path& name : {upwards, models / upwards, "door" / outside.filename(),
                               models / "door" / outside.filename(), fs::path("door")}) {
    EXPECT_FALSE(opens({.model_dir = models}, name, outside)) << name;
  }
}

// As in Hugging Face's cache. Whoever made the link chose the file; no message did.
TEST_F(Confinement, ALinkToAFileCountsAsPartOfTheModelFolder) {
  fs::create_symlink(outside, models / "linked.gguf");
  EXPECT_TRUE(opens({.model_dir = models}, "any.gguf", outside));
}

TEST_F(Confinement, EvenLoopbackOpensOnlyRegularFiles) {
  const fs::path pipe = root / "pipe.gguf";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  EXPECT_FALSE(opens({.on_loopback = true}, pipe, pipe));
  EXPECT_FALSE(opens({.on_loopback = true}, models, models));
}

}  // namespace
}  // namespace shoal::testing
