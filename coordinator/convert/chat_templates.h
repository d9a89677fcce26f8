// Turning a checkpoint's chat templates into GGUF keys.
#pragma once

#include <filesystem>
#include <string_view>

#include "engine/gguf/writer.h"

namespace shoal::hub {

// Whether this path within a checkpoint is that of a template.
bool is_chat_template_file(std::string_view path);

// Whether tokenizer_config.json has a list of named templates, and not just one.
bool lists_chat_templates(const std::filesystem::path& folder);

// The default goes in `tokenizer.chat_template`, each other in `tokenizer.chat_template.NAME`, and
// their names in `tokenizer.chat_templates`.
void add_chat_templates(const std::filesystem::path& folder, gguf::Writer& out);

}  // namespace shoal::hub
