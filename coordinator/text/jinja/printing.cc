#include "coordinator/text/jinja/printing.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "coordinator/text/jinja/strings.h"
#include "coordinator/text/utf8.h"

namespace shoal::jinja {
namespace {

// The shortest digits that read back exactly, with an exponent where Python would use one.
std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::abs(number);
  const bool fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> digits{};
  const auto format = fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr);
  if (fixed && text.find('.') == std::string::npos) text += ".0";
  return text;
}

std::string hex_escape(char letter, char32_t code, int digits) {
  std::string text = {'\\', letter};
  while (digits-- > 0) text += "0123456789abcdef"[(code >> (4 * digits)) & 0xf];
  return text;
}

// These two give nothing for a character that stands for itself.
std::string python_escape(char32_t code, char quote) {
  if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  if (is_printable(code)) return {};
  if (code < 0x100) return hex_escape('x', code, 2);
  return code < 0x10000 ? hex_escape('u', code, 4) : hex_escape('U', code, 8);
}

std::string json_escape(char32_t code, bool ensure_ascii) {
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code == '\\' || code == '"' || code == '\n' || code == '\r' || code == '\t') {
    return python_escape(code, '"');
  }
  if (code >= ' ' && (code < 0x7f || !ensure_ascii)) return {};
  if (code < 0x10000) return hex_escape('u', code, 4);
  return hex_escape('u', 0xd7c0 + (code >> 10), 4) + hex_escape('u', 0xdc00 + (code & 0x3ff), 4);
}

template <typename Escape>
void write_quoted(const MarkedText& text, char quote, const Escape& escape, MarkedText& out) {
  out.append({&quote, 1});
  text.for_each_run([&](std::string_view run, Origin origin) {
    size_t done = 0;
    for (size_t at = 0; at < run.size();) {
      const utf8::Character next = utf8::decode(run.substr(at));
      if (const std::string escaped = escape(next.code); !escaped.empty()) {
        out.append(run.substr(done, at - done), origin);
        out.append(escaped, origin);
        done = at + next.size;
      }
      at += next.size;
    }
    out.append(run.substr(done), origin);
  });
  out.append({&quote, 1});
}

void write_repr(const Value& value, MarkedText& out) {
  const char* separator = "";
  switch (value.type()) {
    case Value::Type::kUndefined:
      return out.append("Undefined");
    case Value::Type::kNone:
      return out.append("None");
    case Value::Type::kBool:
      return out.append(value.truthy() ? "True" : "False");
    case Value::Type::kInteger:
      return out.append(std::to_string(value.integer()));
    case Value::Type::kFloat:
      return out.append(float_text(value.number()));
    case Value::Type::kObject:
      return out.append(concat("<", value.object().kind(), ">"));
    case Value::Type::kString: {
      const auto has = [&](char mark) { return value.str().find(mark) != std::string::npos; };
      const char quote = has('\'') && !has('"') ? '"' : '\'';
      const auto escape = [&](char32_t code) { return python_escape(code, quote); };
      return write_quoted(value.text(), quote, escape, out);
    }
    case Value::Type::kList: {
      const List& list = value.list();
      out.append(list.is_tuple() ? "(" : "[");
      for (const Value& item : list) {
        out.append(std::exchange(separator, ", "));
        write_repr(item, out);
      }
      if (list.is_tuple() && list.size() == 1) out.append(",");
      return out.append(list.is_tuple() ? ")" : "]");
    }
    case Value::Type::kDict:
      out.append("{");
      for (const auto& [key, item] : value.dict()) {
        out.append(std::exchange(separator, ", "));
        write_repr(key, out);
        out.append(": ");
        write_repr(item, out);
      }
      return out.append("}");
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Budget& budget, MarkedText& out)
      : style_(style), budget_(budget), out_(out) {}

  void write(const Value& value) {
    if (value.is_string()) {
      const auto escape = [&](char32_t code) { return json_escape(code, style_.ensure_ascii); };
      write_quoted(value.text(), '"', escape, out_);
    } else if (value.is_list()) {
      write_items("[", value.list(), "]", [&](const Value& item) { write(item); });
    } else if (value.is_dict()) {
      write_object(value.dict());
    } else {
      out_.append(scalar_text(value));
    }
  }

 private:
  static std::string scalar_text(const Value& value) {
    if (value.is_none()) return "null";
    if (value.is_bool()) return value.truthy() ? "true" : "false";
    if (value.is_integral()) return std::to_string(value.integer());
    if (!value.is_number()) fail("cannot write ", value.describe(), " as JSON");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() > 0 ? "Infinity" : "-Infinity";
    return float_text(value.number());
  }

  void write_object(const Dict& dict) {
    std::vector<const std::pair<Value, Value>*> entries;
    for (const auto& entry : dict) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::ranges::sort(entries, {},
                        [](const auto* entry) { return std::string_view(entry->first.str()); });
    }
    write_items("{", entries, "}", [&](const auto* entry) {
      const auto& [key, value] = *entry;
      write(key.is_string() ? key : Value::of_text(scalar_text(key)));
      write_spacing(style_.key_separator);
      write(value);
    });
  }

  template <typename Items, typename Write>
  void write_items(const char* open, const Items& items, const char* close,
                   const Write& write_item) {
    out_.append(open);
    ++depth_;
    for (size_t i = 0; i < items.size(); ++i) {
      if (i > 0) write_spacing(style_.item_separator);
      break_line();
      write_item(items[i]);
    }
    --depth_;
    if (!items.empty()) break_line();
    out_.append(close);
  }

  void break_line() {
    if (!style_.indent) return;
    out_.append("\n");
    for (size_t level = 0; level < depth_; ++level) write_spacing(*style_.indent);
  }

  void write_spacing(const MarkedText& spacing) {
    budget_.spend_bytes(spacing.size());
    out_.append(spacing);
  }

  const JsonStyle& style_;
  Budget& budget_;
  MarkedText& out_;
  size_t depth_ = 0;
};

const Value& format_argument(const List& values, size_t index) {
  if (index >= values.size()) fail("too few values for the format string");
  return values[index];
}

}  // namespace

void print(const Value& value, MarkedText& out, Budget& budget) {
  budget.spend_bytes(value.extent().bytes);
  if (value.is_string()) {
    out.append(value.text());
  } else if (!value.is_undefined()) {
    write_repr(value, out);
  }
}

Value to_string(const Value& value, Budget& budget) {
  if (value.is_string()) return value;
  MarkedText text;
  print(value, text, budget);
  return text;
}

MarkedText to_json(const Value& value, const JsonStyle& style, Budget& budget) {
  budget.spend_bytes(value.extent().bytes);
  MarkedText json;
  JsonWriter(style, budget, json).write(value);
  return json;
}

MarkedText percent_format(const MarkedText& format, const List& values, Budget& budget) {
  budget.spend_bytes(format.size());
  const std::string& text = format.str();
  MarkedText out;
  size_t done = 0;
  size_t used = 0;
  for (size_t at = text.find('%'); at != std::string::npos; at = text.find('%', done)) {
    out.append(format, done, at);
    done = at + 2;
    const char field = text[at + 1];
    if (field == '%') {
      out.append(format, at, at + 1);
    } else if (field == 's') {
      print(format_argument(values, used++), out, budget);
    } else if (field == 'd') {
      print(format_argument(values, used++).integer(), out, budget);
    } else {
      fail("only %s, %d and %% are supported in a format string");
    }
  }
  if (used < values.size()) fail("too many values for the format string");
  out.append(format, done, text.size());
  return out;
}

MarkedText brace_format(const MarkedText& format, const List& values, const Dict& named,
                        Budget& budget) {
  const std::string_view text = format.str();
  MarkedText out;
  size_t done = 0;
  size_t used = 0;
  for (size_t at = text.find_first_of("{}"); at != std::string_view::npos;
       at = text.find_first_of("{}", done)) {
    if (at + 1 < text.size() && text[at + 1] == text[at]) {
      out.append(format, done, at + 1);
      done = at + 2;
      continue;
    }
    const size_t close = text.find('}', at);
    if (close == at || close == std::string_view::npos) fail("a lone brace in a format string");
    out.append(format, done, at);
    done = close + 1;

    const std::string_view field = text.substr(at + 1, close - at - 1);
    size_t index = field.empty() ? used++ : SIZE_MAX;
    if (std::from_chars(field.begin(), field.end(), index).ptr == field.end()) {
      print(format_argument(values, index), out, budget);
    } else if (const Value* value = named.find(field)) {
      print(*value, out, budget);
    } else {
      fail("the format field {", field, "} is unknown or not supported");
    }
  }
  out.append(format, done, text.size());
  return out;
}

}  // namespace shoal::jinja
