// Weight stores served on loopback, and models to deliver to them.
#pragma once

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "coordinator/cluster/weight_sender.h"
#include "engine/base/disk_file.h"
#include "engine/model/share.h"
#include "proto/transport/channels.h"
#include "tests/support/models.h"
#include "tests/support/support.h"
#include "worker/weights/weight_store.h"

namespace shoal::testing {

struct ServedStore {
  explicit ServedStore(const worker::WeightOptions& options) : store(options) {
    grpc::ServerBuilder builder;
    builder.RegisterService(&store.service());
    Address address{"127.0.0.1", 0};
    server = start_server(builder, address, {});
    channel = open_channel(concat("127.0.0.1:", address.port), {});
  }

  worker::WeightStore store;
  std::unique_ptr<grpc::Server> server;
  std::shared_ptr<grpc::Channel> channel;
};

// Copies all the parts into `folder`, and returns the first.
inline std::filesystem::path copy_model(const std::string& preset,
                                        const std::filesystem::path& folder) {
  const std::filesystem::path original = test_model(preset);
  std::filesystem::create_directories(folder);
  for (const std::filesystem::path& part : gguf::part_paths(original)) {
    std::filesystem::copy_file(part, folder / part.filename());
  }
  return folder / original.filename();
}

// Two writes within one tick of the file system's clock look like one.
inline void let_file_times_advance() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

// Puts the time of modification back.
inline void flip_byte(const std::filesystem::path& path, uint64_t offset) {
  let_file_times_advance();
  const std::filesystem::file_time_type modified = std::filesystem::last_write_time(path);
  const DiskFile file(path, DiskFile::Mode::kWrite);
  std::string byte(1, '\0');
  file.read(offset, byte);
  byte[0] ^= 1;
  file.write(offset, byte);
  std::filesystem::last_write_time(path, modified);
}

// The coordinator's side.
struct Source {
  Source(const std::filesystem::path& path, const std::filesystem::path& cache_dir)
      : file(path), layout(read_layout(file)), sender(file, cache_dir) {
    for (const auto& part : gguf::part_paths(path)) contents.push_back(read_file(part));
  }

  std::vector<TensorSlice> layers(uint32_t first, uint32_t end) const {
    return slices_of(layout, share_of_layers(layout.config, first, end));
  }
  TensorSlice matrix_in_layer(uint32_t layer) const {
    return layout.layers[layer].front().matrices.front();
  }
  std::vector<TensorSlice> everything() const { return layers(0, layout.config.layers()); }

  uint64_t header_bytes() const {
    uint64_t sum = 0;
    for (const gguf::File::Part& part : file.parts()) sum += part.data_offset;
    return sum;
  }

  // Checks that the worker can then read the true bytes.
  cluster::Delivery deliver(const ServedStore& worker,
                            const std::vector<TensorSlice>& slices) const {
    cluster::Delivery delivery = sender.deliver(worker.channel, slices);
    const auto held = worker.store.open(delivery.ticket);
    held->require(slices);
    EXPECT_TRUE(reads_true_bytes(*held, slices));
    return delivery;
  }

  bool reads_true_bytes(const worker::HeldWeights& held,
                        const std::vector<TensorSlice>& slices) const {
    const Shard::Read read = held.reader();
    return std::ranges::all_of(slices, [&](const TensorSlice& slice) {
      std::string bytes(slice.bytes(), '\0');
      read(slice.part, slice.offset, std::as_writable_bytes(std::span(bytes)));
      return bytes == std::string_view(contents[slice.part]).substr(slice.offset, slice.bytes());
    });
  }

  // Returns how many bytes it sent.
  uint64_t stage(const ServedStore& worker, const std::vector<TensorSlice>& slices) const {
    uint64_t bytes = 0;
    sender.stage(worker.channel, slices, [&](uint64_t sent, uint64_t) { bytes = sent; });
    return bytes;
  }

  const std::filesystem::path& path() const { return file.parts()[0].mapping.path(); }

  gguf::File file;
  ModelLayout layout;
  cluster::WeightSender sender;
  std::vector<std::string> contents;  // of the parts, when they were opened
};

inline uint64_t total_bytes(const std::vector<TensorSlice>& slices) {
  uint64_t sum = 0;
  for (const TensorSlice& slice : slices) sum += slice.bytes();
  return sum;
}

// The folders of a coordinator and its workers.
class WeightFolders : public ::testing::Test {
 protected:
  Source source_in(const std::string& name, const std::string& preset = "tiny-qwen35moe") const {
    return {copy_model(preset, root / name), root / "coordinator-cache"};
  }

  // The same name, header, size and time, but not the same last byte.
  std::filesystem::path near_copy_in(const std::string& name,
                                     uint64_t distance_from_end = 1) const {
    std::filesystem::path path = copy_model("tiny-qwen35moe", root / name);
    flip_byte(path, std::filesystem::file_size(path) - distance_from_end);
    return path;
  }

  std::vector<std::filesystem::path> cached_files(const std::string& name) const {
    std::vector<std::filesystem::path> paths;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(cache)) {
      if (entry.path().filename() == name) paths.push_back(entry.path());
    }
    return paths;
  }

  uint64_t cached_disk_bytes() const {
    uint64_t sum = 0;
    for (const std::filesystem::path& path : cached_files("model.gguf")) {
      sum += DiskFile(path, DiskFile::Mode::kRead).status().st_blocks * 512;
    }
    return sum;
  }

  TempDir folder;
  std::filesystem::path root = folder.path();
  std::filesystem::path cache = root / "cache";
};

}  // namespace shoal::testing
