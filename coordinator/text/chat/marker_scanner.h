#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

// Finds the first of some strings in text that arrives in pieces, holding back whatever may yet
// turn out to begin one. The first is the one that ends first, or the longest of those, so the
// result does not depend on the cuts. Linear in the text for each marker.
class MarkerScanner {
 public:
  // Empty markers are ignored.
  explicit MarkerScanner(const std::vector<std::string>& markers);

  // Consumes `input` up to the end of the first marker, or else all of it, and appends to `output`
  // the text known to come before any marker. Returns the marker, if one was found.
  std::optional<std::string> scan(std::string_view& input, std::string& output);

  // Appends what is held, for the text has ended.
  void flush(std::string& output);

 private:
  // Knuth-Morris-Pratt.
  struct Matcher {
    std::string marker;
    std::vector<size_t> borders;  // of each prefix, by its length
    size_t matched = 0;

    size_t after(size_t length, char next) const;
  };

  void reset();

  std::vector<Matcher> matchers_;  // longest first
  std::string held_;
};

}  // namespace shoal
