// All that Shoal keeps on this machine's disks, for `shoal list` and `shoal rm`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "cli/flags/flags.h"
#include "coordinator/hub/downloads.h"

namespace shoal::cli {

struct StoredItem {
  std::string name;
  std::string kind;
  std::string model;  // of a worker's cache: the name in its header
  std::filesystem::path path;
  uint64_t bytes = 0;
  bool is_in_use = false;
  // Returns the bytes that were freed. Throws an Error if it is in use by then.
  std::function<uint64_t()> remove;
};

class Store {
 public:
  void declare(Flags& flags);
  // After the flags have been parsed.
  void read();

  const std::vector<StoredItem>& items() const { return items_; }
  // Throws an Error unless the name means exactly one, which is not in use.
  const StoredItem& find(const std::string& name) const;

 private:
  void add_downloads();
  void add_weights(const std::filesystem::path& root);

  std::filesystem::path cache_dir_;
  std::vector<hub::CachedFiles> downloads_;
  std::vector<StoredItem> items_;  // those of the downloads first, in their order
};

}  // namespace shoal::cli
