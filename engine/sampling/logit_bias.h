#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <span>
#include <vector>

#include "engine/base/numbers.h"

namespace shoal {

struct LogitBias {
  Token token = 0;
  float bias = 0;  // minus infinity bans the token

  bool operator==(const LogitBias&) const = default;
};

// A request's biases, which may be as many as the vocabulary has tokens. Copies share one immutable
// list, so a copy costs nothing, and each may be on a thread of its own.
class LogitBiases {
 public:
  LogitBiases() = default;
  LogitBiases(std::vector<LogitBias> entries);  // NOLINT(google-explicit-constructor)
  LogitBiases(std::initializer_list<LogitBias> entries) : LogitBiases(std::vector(entries)) {}

  // In order of token. Those of one token keep the order that they came in, since sums round.
  std::span<const LogitBias> entries() const {
    return list_ ? std::span<const LogitBias>(list_->entries) : std::span<const LogitBias>();
  }
  size_t size() const { return entries().size(); }
  bool empty() const { return !list_; }
  // Of a list that is not empty. It is NaN if any bias is.
  float highest() const { return list_->highest; }
  bool shares_list_with(const LogitBiases& other) const { return list_ == other.list_; }

  // Makes a new list, and so is for adding only a few.
  void add(LogitBias entry);

  bool operator==(const LogitBiases& other) const;

 private:
  struct List {
    std::vector<LogitBias> entries;
    float highest = 0;
  };

  std::shared_ptr<const List> list_;
};

}  // namespace shoal
