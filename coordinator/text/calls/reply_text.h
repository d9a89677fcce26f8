#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/text/calls/peek.h"

namespace shoal {

// All that a model has said so far, and how far it has been read. Views into it last until the next
// `append`. For one thread at a time.
class ReplyText {
 public:
  // Silent text is what a control token spells.
  void append(std::string_view bytes, bool silent) {
    bytes_ += bytes;
    silent_.resize(bytes_.size(), silent);
  }
  // The model has said all that it meant to. A reply that is cut short never gets here.
  void end_turn() { turn_ended_ = true; }
  bool turn_ended() const { return turn_ended_; }

  size_t position() const { return position_; }
  size_t size() const { return bytes_.size(); }
  std::string_view rest() const { return std::string_view(bytes_).substr(position_); }
  std::string_view since(size_t earlier) const {
    return std::string_view(bytes_).substr(earlier, position_ - earlier);
  }
  // Of the byte that lies so far ahead.
  bool is_silent(size_t ahead = 0) const { return silent_[position_ + ahead]; }

  Peek peek() const { return Peek(rest()); }
  // Whether more text may yet decide it.
  bool awaits(const Peek& peek) const { return peek.undecided() && !turn_ended_; }

  void advance(size_t count) { position_ += count; }
  void advance_to_end() { position_ = bytes_.size(); }

  void rewind(size_t earlier) {
    reread_ += position_ - earlier;
    furthest_ = std::max(furthest_, position_);
    may_reread_ &= reread_ <= kMostRereadings * furthest_;
    position_ = earlier;
  }
  // A reading that may be given up can run to the reply's end, so a reply full of those would take
  // quadratic time. Once this is false, begin no more of them.
  bool may_reread() const { return may_reread_; }

 private:
  static constexpr size_t kMostRereadings = 32;

  std::string bytes_;
  std::vector<bool> silent_;
  bool turn_ended_ = false;
  size_t position_ = 0;
  size_t furthest_ = 0;
  size_t reread_ = 0;
  bool may_reread_ = true;
};

}  // namespace shoal
