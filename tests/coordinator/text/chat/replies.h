// What the tests of the reply parser share.
#pragma once

#include <rapidcheck.h>

#include <cstdint>
#include <ostream>
#include <random>
#include <string>
#include <vector>

#include "coordinator/text/chat/reply_parser.h"
#include "tests/coordinator/text/tokenizer/test_vocabulary.h"
#include "tests/support/support.h"

namespace shoal {

inline std::ostream& operator<<(std::ostream& out, const ReplyDelta& delta) {
  out << "reasoning '" << delta.reasoning << "', content '" << delta.content << "'";
  for (const CallDelta& call : delta.calls)
    out << ", " << call.name << "(" << call.arguments << ")";
  return out;
}

using Ending = ReplyParser::Ending;

class ReplyParserTest : public ::testing::Test {
 protected:
  ReplyDelta parse(const std::vector<std::string>& pieces,
                   const ReplyOptions& options = {&kQwenXml},
                   Ending ending = Ending::kEndOfTurn) const {
    ReplyParser parser(tokenizer_, options);
    ReplyDelta whole;
    for (const std::string& piece : pieces) {
      const ReplyDelta delta = parser.push_bytes(piece);
      EXPECT_EQ(utf8::repair(delta.reasoning), delta.reasoning);
      EXPECT_EQ(utf8::repair(delta.content), delta.content);
      for (const CallDelta& call : delta.calls) {
        EXPECT_EQ(utf8::repair(call.arguments), call.arguments);
      }
      whole += delta;
    }
    return whole += parser.finish(ending);
  }

  testing::TestVocabulary vocabulary_;
  Tokenizer tokenizer_ = vocabulary_.tokenizer();
};

inline rc::Gen<std::string> text_of(const std::vector<std::string>& parts, int most) {
  const auto some = rc::gen::mapcat(rc::gen::inRange(0, most + 1), [=](int count) {
    return rc::gen::container<std::vector<std::string>>(count, rc::gen::elementOf(parts));
  });
  return rc::gen::resize(rc::kNominalSize, rc::gen::map(some, [](const auto& chosen) {
                           std::string text;
                           for (const std::string& part : chosen) text += part;
                           return text;
                         }));
}

inline std::vector<std::string> cut_at_random(const std::string& text) {
  std::mt19937 random(*rc::gen::noShrink(rc::gen::arbitrary<uint32_t>()));
  std::vector<std::string> pieces(1);
  for (const char byte : text) {
    if (random() % 2 == 0) pieces.emplace_back();
    pieces.back() += byte;
  }
  return pieces;
}

}  // namespace shoal
