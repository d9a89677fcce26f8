#include "coordinator/gateway/api/content.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

constexpr size_t kLongestLabel = 128;

std::string type_of(const Fields& part) { return part.text("type").value_or("text"); }

// The same for parts that are spelt in ways that we do not know.
std::string text_if_any(const Fields& part, const std::string& name) {
  const Json* value = part.find(name);
  return value != nullptr && value->is_string() ? value->get<std::string>() : "";
}

bool has_text_source(const Fields& document) {
  const std::optional<std::string> type = document.object("source").text("type");
  return type == "text" || type == "content";
}

// Empty unless the part is a picture, a sound, a film or a file that is not text.
std::string_view medium_of(const Fields& part) {
  const std::string type = type_of(part);
  for (const std::string_view medium : {"image", "audio", "video"}) {
    if (type.find(medium) != std::string::npos) return medium;
  }
  if (type == "file" || type == "input_file") return "file";
  return type == "document" && !has_text_source(part) ? "document" : "";
}

// With a bare string as a part of its own.
std::vector<Fields> parts_of(const Fields& fields, const std::string& name, const Json& content) {
  std::vector<Fields> parts;
  for (const Json& part : content) {
    const std::string place = concat(name, "[", parts.size(), "]");
    if (!part.is_object() && !part.is_string()) fields.refuse(place, "must be an object");
    parts.emplace_back(&part, fields.path(place) + ".");
  }
  return parts;
}

std::string under_headings(const Fields& part, std::string_view body) {
  std::string text;
  for (const char* name : {"title", "source", "context"}) {
    append_part(text_if_any(part, name), "\n", text);
  }
  append_part(body, "\n", text);
  return text;
}

std::string medium_note(const Fields& part, std::string_view medium) {
  const Fields file = type_of(part) == "file" ? part.object("file") : part;
  const std::string name = text_if_any(file, "filename") + text_if_any(file, "title");
  return concat("[", medium, name.empty() ? "" : " ", name,
                " left out: this model reads only text]");
}

}  // namespace

std::string read_content(const Fields& fields, const std::string& name, std::string_view separator,
                         const PartReader& own_parts) {
  const Json* content = fields.find(name);
  if (content == nullptr) return "";
  if (content->is_string()) return content->get<std::string>();
  if (!content->is_array()) fields.expected(name, "a string or an array of parts");
  std::string text;
  auto given = content->begin();
  for (const Fields& part : parts_of(fields, name, *content)) {
    std::optional<std::string> own = own_parts ? own_parts(part) : std::nullopt;
    if (given->is_string()) own = given->get<std::string>();
    append_part(own ? *own : read_part(part), separator, text);
    ++given;
  }
  return text;
}

std::string read_part(const Fields& part) {
  const std::string type = type_of(part);
  if (type == "text" || type.ends_with("_text")) return part.required_text("text");
  if (type == "refusal") return part.required_text("refusal");
  if (const std::string_view medium = medium_of(part); !medium.empty()) {
    return medium_note(part, medium);
  }
  if (type == "document") {
    const Fields source = part.object("source");
    return under_headings(part,
                          read_content(source, source.find("data") ? "data" : "content", "\n"));
  }
  if (type == "search_result") return under_headings(part, read_content(part, "content", "\n"));
  if (type == "compaction") return read_content(part, "content", "\n");
  const bool is_thinking = type == "thinking" || type == "redacted_thinking" || type == "reasoning";
  const std::string tool = text_if_any(part, "name");
  return is_thinking ? "" : left_out(tool.empty() ? type : concat(type, " ", tool));
}

void append_part(std::string_view part, std::string_view separator, std::string& text) {
  if (!text.empty() && !part.empty()) text += separator;
  text += part;
}

std::string left_out(std::string_view type) {
  return concat("[", type.size() <= kLongestLabel ? type : "something", " left out]");
}

void refuse_question_about_media(const Fields& message) {
  const Json* content = message.find("content");
  if (text_if_any(message, "role") != "user" || content == nullptr || !content->is_array()) return;
  for (const Fields& part : parts_of(message, "content", *content)) {
    if (const std::string_view medium = medium_of(part); !medium.empty()) {
      part.refuse("type", concat("is for ", medium, " input, but only text is supported"),
                  "unsupported_value");
    }
  }
}

}  // namespace shoal::gateway
