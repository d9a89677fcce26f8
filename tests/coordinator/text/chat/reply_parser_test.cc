// Thinking, text and stop strings. dialects_test.cc has the calls.
#include <algorithm>
#include <utility>

#include "tests/coordinator/text/chat/replies.h"

namespace shoal {
namespace {

const ReplyOptions kThinking{.dialect = &kQwenXml, .starts_in_reasoning = true};

TEST_F(ReplyParserTest, SplitsReasoningFromContent) {
  EXPECT_EQ(parse({"hm\n</think>\n\n Yes\n"}, kThinking), (ReplyDelta{"hm\n", " Yes\n"}));
  EXPECT_EQ(parse({"\n<think>\nhm</think>Yes"}), (ReplyDelta{"hm", "Yes"}));
  EXPECT_EQ(parse({"cut short </thi"}, kThinking), (ReplyDelta{"cut short </thi", ""}));
}

TEST_F(ReplyParserTest, TagsInTheAnswerAreText) {
  for (const char* text : {"Use <think> and </think>\n", "\n\n<thing>", "<thi", "\n", "</think>"}) {
    EXPECT_EQ(parse({text}), (ReplyDelta{"", text}));
  }
  EXPECT_EQ(parse({"a</think>b</think>c"}, kThinking), (ReplyDelta{"a", "b</think>c"}));
}

TEST_F(ReplyParserTest, RawModeKeepsMarkupButStops) {
  EXPECT_EQ(parse({"<think>\na</think>\n\nb. c"}, {.stop = {"."}}),
            (ReplyDelta{"", "<think>\na</think>\n\nb"}));
}

TEST_F(ReplyParserTest, StopsAcrossTokensInTheAnswerOnly) {
  ReplyParser parser(tokenizer_,
                     {.dialect = &kQwenXml, .starts_in_reasoning = true, .stop = {"", "END"}});
  EXPECT_EQ(parser.push_bytes("END</think>one E"), (ReplyDelta{"END", "one "}));
  EXPECT_EQ(parser.push_bytes("ggs EN").content, "Eggs ");
  EXPECT_FALSE(parser.stopped());
  EXPECT_TRUE(parser.push_bytes("D more").empty());
  EXPECT_EQ(parser.stop_string(), "END");
  EXPECT_TRUE(parser.push_bytes("later\xe4").empty());
  EXPECT_TRUE(parser.finish(Ending::kEndOfTurn).empty());
}

TEST_F(ReplyParserTest, HoldsASplitCharacterUntilItIsWhole) {
  ReplyParser parser(tokenizer_, {});
  for (const Token byte : {0xf0, 0x9f, 0x98}) EXPECT_TRUE(parser.push(byte).empty());
  EXPECT_EQ(parser.push(0x80).content, "😀");
  EXPECT_TRUE(parser.push(0xe4).empty());
  EXPECT_EQ(parser.finish(Ending::kEndOfTurn).content, "\ufffd");
}

// The first is the example in section 3.9 of the Unicode Standard.
TEST_F(ReplyParserTest, ReplacesEachMaximalInvalidPart) {
  EXPECT_EQ(parse({"\x61\xf1\x80\x80\xe1\x80\xc2\x62\x80\x63\x80\xbf\x64"}).content,
            "a\ufffd\ufffd\ufffdb\ufffdc\ufffd\ufffdd");
  for (const char* bytes : {"\xc0\xaf", "\xe0\x80", "\xed\xa0", "\xf0\x80", "\xf4\x90"}) {
    EXPECT_EQ(parse({bytes}).content, "\ufffd\ufffd");
  }
}

TEST_F(ReplyParserTest, ControlTokensAreSilentButForTheThinkTags) {
  vocabulary_.types[vocabulary_.id("</think>")] = testing::TestVocabulary::kControl;
  const Tokenizer tokenizer = vocabulary_.tokenizer();
  ReplyParser parser(tokenizer, {&kQwenXml});
  ReplyDelta whole;
  for (const Token token : tokenizer.encode("<think>a</think>b<|im_end|>c")) {
    whole += parser.push(token);
  }
  EXPECT_EQ(whole, (ReplyDelta{"a", "bc"}));
}

TEST_F(ReplyParserTest, AControlTokenCanBeAStopStringOrAPartOfOne) {
  const auto content = [&](const ReplyOptions& options) {
    ReplyParser parser(tokenizer_, options);
    ReplyDelta whole;
    for (const Token token : tokenizer_.encode("Sure.\n<|im_start|>user\nmore"))
      whole += parser.push(token);
    return (whole += parser.finish(Ending::kEndOfTurn)).content;
  };
  EXPECT_EQ(content({.stop = {"<|im_start|>"}}), "Sure.\n");
  EXPECT_EQ(content({.stop = {"\n<|im_start|>user"}}), "Sure.");
  EXPECT_EQ(content({.stop = {"<|im_start|>system"}}), "Sure.\nuser\nmore");
  EXPECT_EQ(content({.stop = {"<|im_start|>"}, .keeps_stop = true}), "Sure.\n<|im_start|>");
}

TEST_F(ReplyParserTest, TheResultIsTheSameWhereverTheOutputIsCut) {
  const std::vector<std::string> parts = {"<think>", "</think>", "<", "</th", "\n",   "\n",
                                          "a",       "b",        "é", "😀",   "\xe4", "\x80"};
  EXPECT_TRUE(rc::check([&](bool raw, bool thinking) {
    for (int round = 0; round < 20; ++round) {
      const ReplyOptions options{.dialect = raw ? nullptr : &kQwenXml,
                                 .starts_in_reasoning = thinking,
                                 .stop = {*text_of(parts, 3), *text_of(parts, 3)}};
      const std::string text = *text_of(parts, 12);
      RC_ASSERT(parse(cut_at_random(text), options) == parse({text}, options));
    }
  }));
}

TEST_F(ReplyParserTest, TheStopThatEndsFirstWins) {
  EXPECT_TRUE(rc::check([&] {
    const std::vector stops = {*text_of({"a", "b"}, 6) + "b", *text_of({"a", "b"}, 6) + "a"};
    const std::string text = *text_of({"a", "b"}, 40);
    std::pair first(text.size() + 1, text.size());  // its end, and its start
    for (const std::string& stop : stops) {
      const size_t at = text.find(stop);
      if (at != std::string::npos) first = std::min(first, {at + stop.size(), at});
    }
    RC_ASSERT(parse(cut_at_random(text), {.stop = stops}).content == text.substr(0, first.second));
  }));
}

}  // namespace
}  // namespace shoal
