#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shoal {

// Who wrote a piece of a prompt. Only the template's text can spell a special token.
enum class Origin : uint8_t { kTemplate, kClient };

// A string that remembers which of its bytes came from the client.
class MarkedText {
 public:
  struct Span {
    size_t begin;
    size_t end;
    bool operator==(const Span&) const = default;
  };

  MarkedText() = default;
  MarkedText(std::string text, Origin origin);

  const std::string& str() const { return text_; }
  size_t size() const { return text_.size(); }
  bool empty() const { return text_.empty(); }

  // In order; none is empty and no two touch.
  std::span<const Span> client_spans() const { return client_spans_; }
  // The origin to give to text that is computed from all of this.
  Origin origin() const { return client_spans_.empty() ? Origin::kTemplate : Origin::kClient; }

  void append(std::string_view text, Origin origin = Origin::kTemplate);
  // `other` is not this text itself.
  void append(const MarkedText& other) { append(other, 0, other.size()); }
  void append(const MarkedText& other, size_t begin, size_t end);
  MarkedText slice(size_t begin, size_t end) const;

  // Calls visit(text, origin) for each longest run of bytes with one origin, in order.
  template <typename Visit>
  void for_each_run(const Visit& visit) const {
    const std::string_view text = text_;
    size_t done = 0;
    for (const auto [begin, end] : client_spans_) {
      if (done < begin) visit(text.substr(done, begin - done), Origin::kTemplate);
      visit(text.substr(begin, end - begin), Origin::kClient);
      done = end;
    }
    if (done < text.size()) visit(text.substr(done), Origin::kTemplate);
  }

 private:
  void mark_as_client(Span span);

  std::string text_;
  std::vector<Span> client_spans_;
};

}  // namespace shoal
