#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace shoal {

inline constexpr std::string_view kWhiteSpace = " \t\r\n";

// Matches the start of a text of which more may come. Each step gives a new Peek, and one that has
// failed or run out of text stays so. More text can therefore change only an undecided answer, and
// whoever acts on the others alone does the same wherever the text was cut. Every step is bounded,
// so asking again after each token is cheap. The text must outlive it.
class Peek {
 public:
  static constexpr size_t kMostSpaces = 64;
  static constexpr size_t kLongestWord = 260;

  explicit Peek(std::string_view text) : text_(text) {}

  bool found() const { return result_ == Result::kFound; }
  bool undecided() const { return result_ == Result::kUndecided; }
  // How many bytes have matched.
  size_t size() const { return size_; }

  Peek literal(std::string_view expected) const {
    if (!found()) return *this;
    if (rest().starts_with(expected)) return past(expected.size());
    return with(expected.starts_with(rest()) ? Result::kUndecided : Result::kAbsent);
  }

  Peek optional(std::string_view expected) const { return literal(expected) | *this; }

  template <typename Strings>
  Peek one_of(const Strings& options) const {
    Peek first = only_if(false);
    for (const std::string_view option : options) first = first | literal(option);
    return first;
  }

  // Any white space, or none.
  Peek spaces() const {
    if (!found()) return *this;
    const std::string_view next = rest().substr(0, kMostSpaces + 1);
    const size_t count = next.find_first_not_of(kWhiteSpace);
    if (count != std::string_view::npos) return past(count);
    return with(next.size() > kMostSpaces ? Result::kAbsent : Result::kUndecided);
  }

  // A name on one line, and the byte that ends it. Sets `name` if it is found.
  Peek word(char terminator, std::string_view& name) const {
    return word_before(terminator, name).literal({&terminator, 1});
  }

  // Anything up to a tag or the end of its line.
  Peek bare_word() const {
    std::string_view word;
    return word_before('<', word);
  }

  // ASCII letters, digits and any of _.- with a letter among them. Sets `name` if it is found.
  Peek identifier(std::string_view& name) const {
    if (!found()) return *this;
    const auto is_letter = [](char byte) {
      return ('a' <= byte && byte <= 'z') || ('A' <= byte && byte <= 'Z');
    };
    const std::string_view next = rest().substr(0, kLongestWord + 1);
    const auto end = std::ranges::find_if_not(next, [&](char byte) {
      return is_letter(byte) ||
             std::string_view("0123456789_.-").find(byte) != std::string_view::npos;
    });
    if (end == next.end()) {
      return with(next.size() > kLongestWord ? Result::kAbsent : Result::kUndecided);
    }
    name = {next.begin(), end};
    return past(name.size()).only_if(std::ranges::any_of(name, is_letter));
  }

  // Matches no bytes.
  Peek unless(std::string_view unwanted) const {
    const Peek next = literal(unwanted);
    return next.undecided() ? next : only_if(!next.found());
  }

  // Matches no bytes, and wants one of these next.
  Peek before_any_of(std::string_view bytes) const {
    if (!found()) return *this;
    if (rest().empty()) return with(Result::kUndecided);
    return only_if(bytes.find(rest().front()) != std::string_view::npos);
  }

  Peek only_if(bool condition) const {
    return found() && !condition ? with(Result::kAbsent) : *this;
  }

  // The first that is not known to be absent.
  Peek operator|(const Peek& other) const { return result_ == Result::kAbsent ? other : *this; }

 private:
  enum class Result : uint8_t { kFound, kAbsent, kUndecided };

  std::string_view rest() const { return text_.substr(size_); }

  Peek word_before(char terminator, std::string_view& name) const {
    if (!found()) return *this;
    const std::string_view next = rest().substr(0, kLongestWord + 1);
    const auto end = std::ranges::find_if(
        next, [&](char byte) { return byte == terminator || byte == '<' || byte == '\n'; });
    if (end == next.end()) {
      return with(next.size() > kLongestWord ? Result::kAbsent : Result::kUndecided);
    }
    name = {next.begin(), end};
    return past(name.size()).only_if(!name.empty());
  }

  Peek past(size_t count) const {
    Peek next = *this;
    next.size_ += count;
    return next;
  }

  Peek with(Result result) const {
    Peek next = *this;
    next.result_ = result;
    return next;
  }

  std::string_view text_;
  size_t size_ = 0;
  Result result_ = Result::kFound;
};

}  // namespace shoal
