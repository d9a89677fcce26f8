#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "coordinator/gateway/api/reply.h"

namespace shoal::gateway {

// For the APIs whose reply is a list of blocks, of which a stream has one open at a time. There is
// one choice.
class BlockFormat : public ReplyFormat {
 public:
  LazyText whole(const std::vector<ReplyEvent>& sums) final;
  std::string event(const ReplyEvent& event) final;

 protected:
  struct Block {
    enum class Kind : uint8_t { kReasoning, kText, kCall };

    Kind kind;
    std::string id;    // random, and without a prefix
    std::string name;  // of the tool
    std::string text;  // so far; of a call, its arguments
    bool cut_short = false;
  };

  // Each returns events about the last of `blocks`, whose place there is `index`.
  virtual std::string block_began(const Block& block, size_t index) = 0;
  virtual std::string block_grew(const Block& block, size_t index, std::string_view text) = 0;
  virtual std::string block_ended(const Block& block, size_t index) = 0;

  // These follow the last block's end.
  virtual std::string closing(const ReplyEnd& end, const Usage& usage) = 0;
  virtual std::string body(const ReplyEnd& end, const Usage& usage) = 0;

  const std::vector<Block>& blocks() const { return blocks_; }

 private:
  std::string add_all(const ReplyEvent& event);
  std::string add(Block::Kind kind, const std::string& name, const std::string& text);
  std::string end_last();

  std::vector<Block> blocks_;
};

}  // namespace shoal::gateway
