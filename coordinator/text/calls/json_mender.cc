#include "coordinator/text/calls/json_mender.h"

#include <cctype>
#include <charconv>
#include <string_view>
#include <utility>

#include "coordinator/text/calls/parameter_types.h"
#include "coordinator/text/calls/peek.h"
#include "coordinator/text/utf8.h"

namespace shoal {
namespace {

bool is_in(std::string_view set, char byte) { return set.find(byte) != std::string_view::npos; }

bool is_word_byte(char byte) {
  return std::isalnum(static_cast<uint8_t>(byte)) != 0 || is_in("+-._", byte);
}

// How many hexadecimal digits follow an escape's letter. Only Python has \x and \U.
size_t digits_after(char letter, bool is_python) {
  if (letter == 'u') return 4;
  if (is_python && letter == 'x') return 2;
  return is_python && letter == 'U' ? 8 : 0;
}

// Where Python knows no such escape, it keeps the backslash.
void append_python_escape(std::string_view escape, std::string& text) {
  const char letter = escape[1];
  uint32_t code = 0;
  const char* end = escape.data() + escape.size();
  const bool has_code = escape.size() == 2 + digits_after(letter, true) && escape.size() > 2 &&
                        std::from_chars(escape.data() + 2, end, code, 16).ptr == end;
  if (letter == '\'') {
    text += letter;
  } else if (is_in("\"\\bfnrt", letter) || (letter == 'u' && has_code)) {
    text += escape;
  } else {
    append_json_escaped(has_code ? utf8::repair(utf8::encode(code)) : std::string(escape), text);
  }
}

}  // namespace

bool JsonMender::push(char byte, std::string& json) {
  if (in_string()) {
    read_in_string(byte, json);
  } else if (is_word_byte(byte)) {
    word_ += byte;
  } else {
    if (!word_.empty()) end_word(json);
    if (ended()) return false;
    read_mark(byte, json);
  }
  if (broken_) json += std::exchange(held_, {});
  return true;
}

void JsonMender::close(std::string& json) {
  if (broken_) {
    json += word_;
    return;
  }
  if (next_ == Next::kValue && in_string()) json += '"';
  if (next_ == Next::kValue && !as_json_value(word_).empty()) end_word(json);
  json.append(closers_.rbegin(), closers_.rend());
}

void JsonMender::read_mark(char byte, std::string& json) {
  if (byte == '"' || (byte == '\'' && !broken_)) {
    quote_ = byte;
    if (next_ != Next::kKey) begin_value(json);
    (next_ == Next::kKey ? held_ : json) += '"';
  } else if (byte == '{' || byte == '[') {
    begin_value(json);
    json += byte;
    closers_ += byte == '{' ? '}' : ']';
    next_ = byte == '{' ? Next::kKey : Next::kValue;
  } else if (byte == '}' || byte == ']') {
    close_bracket(byte, json);
  } else {
    held_ += byte;
    if (byte == ':' && next_ == Next::kColon) {
      next_ = Next::kValue;
    } else if (byte == ',' && next_ == Next::kComma) {
      next_ = closers_.ends_with('}') ? Next::kKey : Next::kValue;
    } else {
      broken_ |= !is_in(kWhiteSpace, byte);
    }
  }
}

void JsonMender::read_in_string(char byte, std::string& json) {
  const bool is_key = next_ == Next::kKey;
  std::string& text = is_key ? held_ : json;
  if (!escape_.empty()) return read_escape(byte, text);
  if (byte == '\\') {
    escape_ = byte;
  } else if (byte != quote_) {
    append_json_escaped({&byte, 1}, text);
  } else {
    text += '"';
    quote_ = 0;
    if (is_key) {
      next_ = Next::kColon;
    } else {
      end_value();
    }
  }
}

void JsonMender::read_escape(char byte, std::string& text) {
  const bool is_python = quote_ == '\'';
  const bool belongs = escape_.size() == 1 || std::isxdigit(static_cast<uint8_t>(byte)) != 0;
  if (belongs) escape_ += byte;
  if (belongs && escape_.size() < 2 + digits_after(escape_[1], is_python)) return;
  const std::string escape = std::exchange(escape_, {});
  if (is_python) {
    append_python_escape(escape, text);
  } else {
    text += escape == "\\'" ? "'" : escape;
  }
  if (!belongs) read_in_string(byte, text);
}

void JsonMender::end_word(std::string& json) {
  const std::string word = std::exchange(word_, {});
  if (next_ == Next::kKey && !broken_) {
    held_ += '"' + word + '"';
    next_ = Next::kColon;
    return;
  }
  const std::string_view value = as_json_value(word);
  broken_ |= value.empty();
  begin_value(json);
  json += value.empty() ? word : value;
  end_value();
}

void JsonMender::close_bracket(char bracket, std::string& json) {
  const Next at_start_of_member = bracket == '}' ? Next::kKey : Next::kValue;
  broken_ |= !closers_.ends_with(bracket) || (next_ != Next::kComma && next_ != at_start_of_member);
  if (!broken_) std::erase(held_, ',');
  json += std::exchange(held_, {}) + bracket;
  if (!closers_.empty()) closers_.pop_back();
  end_value();
}

void JsonMender::begin_value(std::string& json) {
  broken_ |= next_ != Next::kValue;
  json += std::exchange(held_, {});
}

void JsonMender::end_value() { next_ = closers_.empty() ? Next::kNothing : Next::kComma; }

}  // namespace shoal
