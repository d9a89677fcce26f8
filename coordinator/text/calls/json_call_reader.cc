#include "coordinator/text/calls/json_call_reader.h"

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "coordinator/text/calls/json_mender.h"
#include "coordinator/text/jinja/strings.h"

namespace shoal {
namespace {

// A key in either kind of quotes, and all up to its value.
Peek member_start(const Peek& from, std::string_view& key) {
  const Peek start = from.optional(",").spaces();
  const Peek quoted = start.literal("\"").word('"', key) | start.literal("'").word('\'', key);
  return quoted.spaces().literal(":").spaces();
}

class JsonCallReader final : public CallReader {
 public:
  JsonCallReader(std::string_view opening_tag, std::string_view closing_tag, bool opens_list)
      : opening_tag_(opening_tag), closing_tag_(closing_tag), opens_list_(opens_list) {}

  Status read(ReplyText& text, std::string& arguments) override {
    Step status;
    while (!status) status = step(text);
    if (begun_) arguments += std::exchange(unsent_, {});
    return *status;
  }

 private:
  // With none, there is more to do at once.
  using Step = std::optional<Status>;

  enum class State : uint8_t { kOpening, kKey, kValue, kClosing };
  enum class Member : uint8_t { kName, kArguments, kEncodedArguments, kOther };

  bool is_tagged() const { return !opening_tag_.empty(); }

  Peek closing_tag(const Peek& from) const {
    return from.only_if(!closing_tag_.empty()).literal(closing_tag_);
  }

  Step step(ReplyText& text) {
    if (!begun_ && value_.broken()) return Status::kNotACall;
    // More than a lone brace shows that this is no sketch of a call, such as {...}.
    if (!begun_ && !name_.empty() && unsent_.size() > 1) {
      begun_ = true;
      return Status::kBegun;
    }
    switch (state_) {
      case State::kOpening:
        return read_opening(text);
      case State::kKey:
        return read_key(text);
      case State::kValue:
        return read_value(text);
      case State::kClosing:
        return read_closing(text);
    }
    return Status::kNotACall;
  }

  Step read_opening(ReplyText& text) {
    const Peek tag = text.peek().literal(opening_tag_).spaces();
    const Peek opening = (opens_list_ ? tag.optional("[").spaces() : tag).literal("{");
    if (!opening.found()) return text.awaits(opening) ? Status::kWaiting : Status::kNotACall;
    text.advance(opening.size());
    state_ = State::kKey;
    return std::nullopt;
  }

  Step read_key(ReplyText& text) {
    std::string_view key;
    const Peek next = text.peek().spaces();
    const Peek member = member_start(next, key);
    const Peek brace = next.optional(",").spaces().literal("}");
    const Peek end = brace | closing_tag(next);
    if (text.awaits(member | end)) return Status::kWaiting;
    if (member.found()) {
      text.advance(member.size());
      value_start_ = text.position();
      return begin_member(key, text.rest().front());
    }

    if (!begun_ && !(is_tagged() && end.found() && !name_.empty())) return Status::kNotACall;
    if (brace.found()) text.advance(brace.size());
    if ((member | end).undecided()) text.advance_to_end();
    if (!has_arguments_) unsent_ = "{}";
    state_ = State::kClosing;
    return std::nullopt;
  }

  Step begin_member(std::string_view key, char first) {
    member_ = Member::kOther;
    if (key == "name" && name_.empty()) {
      member_ = Member::kName;
    } else if ((key == "arguments" || key == "parameters") && !has_arguments_) {
      // OpenAI's API has them in a string, and models imitate that.
      member_ = first == '{' ? Member::kArguments : Member::kEncodedArguments;
      has_arguments_ = true;
    } else if (!begun_ && !is_tagged() && key != "type") {
      return Status::kNotACall;
    }
    value_ = {};
    state_ = State::kValue;
    return std::nullopt;
  }

  Step read_value(ReplyText& text) {
    std::string& json = member_ == Member::kArguments ? unsent_ : held_;
    // The closing tag ends a call whose brackets do not balance.
    const Peek tag = closing_tag(text.peek().only_if(!value_.in_string()));
    if (!text.rest().empty() && !tag.found() && !tag.undecided()) {
      if (value_.push(text.rest().front(), json)) text.advance(1);
      return value_.ended() ? end_member() : std::nullopt;
    }
    if (!tag.found() && !text.turn_ended()) return Status::kWaiting;
    if (!begun_) return Status::kNotACall;
    if (!lacks_a_quote(text)) value_.close(json);
    mended_ = true;
    state_ = State::kClosing;
    return std::nullopt;
  }

  // A string that runs on over the call's own end was not left open, but wrongly quoted. Closing it
  // would hand that markup to the tool.
  bool lacks_a_quote(const ReplyText& text) const {
    const std::string_view said = jinja::strip(text.since(value_start_), jinja::Ends::kRight);
    return value_.in_string() && (said.ends_with("}}") || said.ends_with("}}]") ||
                                  (!closing_tag_.empty() && said.ends_with(closing_tag_)));
  }

  Step end_member() {
    const std::string json = std::exchange(held_, {});
    mended_ |= value_.broken();
    state_ = State::kKey;
    if (member_ == Member::kName) {
      name_ = unquote_json(json);
      if (name_.empty()) return Status::kNotACall;
    } else if (member_ == Member::kEncodedArguments) {
      unsent_ = json == "null" || json == R"("")" ? "{}" : unquote_json(json);
      if (!unsent_.starts_with('{')) return Status::kNotACall;
    }
    return std::nullopt;
  }

  Step read_closing(const ReplyText& text) const {
    const Peek tag = closing_tag(text.peek().spaces());
    const bool needs_tag = !is_tagged() && !closing_tag_.empty();
    if (needs_tag && text.awaits(tag)) return Status::kWaiting;
    return mended_ || (needs_tag && !tag.found()) ? Status::kMended : Status::kWhole;
  }

  std::string_view opening_tag_;
  std::string_view closing_tag_;
  bool opens_list_;
  State state_ = State::kOpening;
  bool begun_ = false;
  bool mended_ = false;
  bool has_arguments_ = false;
  Member member_ = Member::kOther;
  JsonMender value_;
  size_t value_start_ = 0;
  std::string held_;    // the value of any member but the arguments
  std::string unsent_;  // of the arguments, which wait here for the name
};

}  // namespace

std::unique_ptr<CallReader> make_json_call_reader(std::string_view opening_tag,
                                                  std::string_view closing_tag) {
  return std::make_unique<JsonCallReader>(opening_tag, closing_tag, /*opens_list=*/false);
}

std::unique_ptr<CallReader> make_json_list_reader(std::string_view opening_tag) {
  return std::make_unique<JsonCallReader>(opening_tag, "", /*opens_list=*/true);
}

}  // namespace shoal
