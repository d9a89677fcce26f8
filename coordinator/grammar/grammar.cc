#include "coordinator/grammar/grammar.h"

#include <algorithm>
#include <set>
#include <utility>

#include "coordinator/grammar/reply_matcher.h"

namespace shoal::grammar {
namespace {

class CompiledReply final : public ReplyConstraint {
 public:
  CompiledReply(const ReplyShape& shape, std::shared_ptr<const TokenIndex> tokens,
                const MemoryMeter& meter)
      : rules_(shape, meter), tokens_(std::move(tokens)) {
    rules_.rules.budget().report_to({});
    if (!shape.thinking_budget) return;
    limit_ = {*shape.thinking_budget, tokens_->tokenizer().encode(shape.dialect->thinking.close)};
  }

  std::unique_ptr<Matcher> start() const override {
    return std::make_unique<ReplyMatcher>(rules_, *tokens_, limit_);
  }

  bool admits(const std::string& tool, std::string_view arguments) const override {
    if (!rules_.call || !rules_.call->arguments.contains(tool)) return false;
    Automaton automaton(rules_.rules);
    StateId state = automaton.start(rules_.call->arguments.at(tool));
    for (const char byte : arguments) state = automaton.step(state, byte);
    return std::ranges::count(automaton.frames(state), Rules::kEnd, &Frame::rule) != 0;
  }

  size_t bytes() const override { return rules_.rules.bytes(); }

 private:
  ReplyRules rules_;
  std::shared_ptr<const TokenIndex> tokens_;
  ThinkingLimit limit_;
};

}  // namespace

std::vector<std::string> ReplyShape::triggers() const {
  std::set<std::string> all;
  for (const Tool& tool : tools) {
    for (std::string& trigger : dialect->triggers(tool.name)) all.insert(std::move(trigger));
  }
  return {all.begin(), all.end()};
}

std::shared_ptr<const ReplyConstraint> Compiler::compile(const ReplyShape& shape,
                                                         const MemoryMeter& meter) const {
  const bool limits_thinking = shape.thinking != Thinking::kNone && shape.thinking_budget;
  if (!shape.format && shape.tools.empty() && !shape.call_required && !limits_thinking)
    return nullptr;
  std::call_once(indexed_, [this] { tokens_ = std::make_shared<TokenIndex>(tokenizer_); });
  return std::make_shared<CompiledReply>(shape, tokens_, meter);
}

}  // namespace shoal::grammar
