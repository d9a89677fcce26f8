// What "OWNER/REPO[:QUANT]" means among a repository's files.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shoal::hub {

// A repository may have an MTP head in a file of its own, named mtp-*.gguf.
enum class Wanted : uint8_t { kModel, kHead, kHeadOrModel };

struct Reference {
  std::string repository;  // OWNER/REPO, safe as a path and in a URL
  std::string quant;       // such as Q4_K_M, or a file's name; empty for the usual choice
  std::string file;        // a GGUF file's exact path, which overrides `quant`; or empty
  Wanted wanted = Wanted::kModel;
  bool prefers_precise = false;  // whether the usual choice is a file to make smaller ones from

  // Whether what follows the colon is a file's name, and not a quantization.
  bool quant_names_file() const;
  // For messages.
  std::string text() const;
};

// Also takes the repository as the address of its page.
Reference parse_reference(std::string_view text);

struct RepositoryFile {
  std::string path;
  uint64_t size = 0;
  // In hex: the SHA-256 of a large file, or Git's SHA-1 of a small one. It names the cached blob.
  std::string hash;
};

// A repository at one commit.
struct Revision {
  std::string commit;
  std::vector<RepositoryFile> files;
};

// Whether the file goes with a model, as an MTP head or a projector does, and is none itself.
bool is_accessory_file(const std::string& path);
// Whether a word of the path is the quantization, in any case.
bool has_quantization(const std::string& path, const std::string& quant);

// Whether it asks for a GGUF file, or the repository has one that may be what is wanted.
bool means_gguf(const Reference& reference, std::span<const RepositoryFile> files);

// The parts of the GGUF file meant, in order. Throws a Refused that lists the choices.
std::vector<RepositoryFile> choose_gguf(const Reference& reference,
                                        std::span<const RepositoryFile> files);

}  // namespace shoal::hub
