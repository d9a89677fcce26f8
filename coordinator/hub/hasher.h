#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "coordinator/hub/reference.h"

struct evp_md_ctx_st;

namespace shoal::hub {

class Hasher {
 public:
  static Hasher sha256();
  // Fed the file's bytes, it arrives at `file.hash`.
  static Hasher for_file(const RepositoryFile& file);

  void add(std::string_view bytes);
  // In hex. Nothing may be added afterwards.
  std::string finish();

 private:
  explicit Hasher(const char* algorithm);

  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace shoal::hub
