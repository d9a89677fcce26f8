#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "coordinator/text/jinja/budget.h"
#include "coordinator/text/jinja/value.h"

namespace shoal::jinja {

// The arguments of one call. The callee takes its parameters in order, each by position or by
// name, and the caller then checks that none is left over.
class Arguments {
 public:
  using Named = std::vector<std::pair<std::string_view, Value>>;

  explicit Arguments(Budget& budget, std::vector<Value> positional = {}, Named named = {})
      : budget_(budget), positional_(std::move(positional)), named_(std::move(named)) {}

  Budget& budget() const { return budget_; }
  bool has_positional() const { return taken_ < positional_.size(); }

  std::optional<Value> take_if_given(std::string_view name);
  Value take(std::string_view name);
  Value take_or(std::string_view name, Value fallback = nullptr);
  bool take_flag(std::string_view name) { return take_or(name).truthy(); }

  std::vector<Value> take_positional();
  Named take_named() { return std::exchange(named_, {}); }

  void expect_all_taken(std::string_view callee) const;

 private:
  Budget& budget_;
  std::vector<Value> positional_;
  size_t taken_ = 0;
  Named named_;
};

}  // namespace shoal::jinja
