#include "coordinator/convert/chat_templates.h"

#include <algorithm>
#include <cctype>
#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "coordinator/convert/json_value.h"
#include "engine/base/mapped_file.h"

namespace shoal::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDefaultFile = "chat_template.jinja";
constexpr std::string_view kOthersFolder = "additional_chat_templates";
// That of a file, and well below what readers allow a key.
constexpr size_t kLongestName = 255;

// By their names as a key spells them.
using Templates = std::map<std::string, std::string>;

std::string key_name(std::string name) {
  std::ranges::replace_if(name, [](unsigned char letter) { return !std::isalnum(letter); }, '_');
  return name;
}

std::string read_text(const fs::path& path) {
  const MappedFile file(path);
  return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
}

JsonValue configured_source(const fs::path& folder) {
  return JsonValue::read_if_present(folder / "tokenizer_config.json")["chat_template"];
}

Templates configured_templates(const fs::path& folder) {
  const JsonValue source = configured_source(folder);
  if (!source.is_list()) return {{"default", source.text_or("")}};
  Templates templates;
  for (const JsonValue& named : source.items()) {
    const std::string name = named["name"].text();
    if (name.empty() || name.size() > kLongestName) named["name"].reject("is empty or too long");
    templates[key_name(name)] = named["template"].text();
  }
  return templates;
}

// Files are the newer form, so they win over what tokenizer_config.json still holds.
Templates read_templates(const fs::path& folder) {
  Templates templates = fs::exists(folder / kDefaultFile)
                            ? Templates{{"default", read_text(folder / kDefaultFile)}}
                            : configured_templates(folder);
  if (!fs::is_directory(folder / kOthersFolder)) return templates;
  for (const fs::path& file : fs::directory_iterator(folder / kOthersFolder)) {
    if (!is_chat_template_file((kOthersFolder / file.filename()).string())) continue;
    templates[key_name(file.stem())] = read_text(file);
  }
  return templates;
}

}  // namespace

bool is_chat_template_file(std::string_view path) {
  const fs::path file(path);
  // macOS leaves a ._NAME.jinja beside each file that it copies to another kind of disk.
  return path == kDefaultFile || (file.parent_path() == kOthersFolder && path.ends_with(".jinja") &&
                                  !file.filename().string().starts_with('.'));
}

bool lists_chat_templates(const fs::path& folder) { return configured_source(folder).is_list(); }

void add_chat_templates(const fs::path& folder, gguf::Writer& out) {
  std::vector<std::string> names;
  for (const auto& [name, source] : read_templates(folder)) {
    if (source.empty()) continue;
    if (name == "default") {
      out.add_key("tokenizer.chat_template", source);
    } else {
      out.add_key("tokenizer.chat_template." + name, source);
      names.push_back(name);
    }
  }
  if (!names.empty()) out.add_key("tokenizer.chat_templates", names);
}

}  // namespace shoal::hub
