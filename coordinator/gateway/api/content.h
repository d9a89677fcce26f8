// A message's content as text. The model reads nothing else, but an agent sends its history back
// with every turn, so refusing one part would refuse all later turns too. A part that has no text
// therefore becomes a short note. All throw an ApiError that names the field at fault.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "coordinator/gateway/api/json.h"

namespace shoal::gateway {

// For the parts that an API makes more of. With none, the part is read as any other.
using PartReader = std::function<std::optional<std::string>(const Fields& part)>;

// A string, or an array of parts, which it joins.
std::string read_content(const Fields& fields, const std::string& name, std::string_view separator,
                         const PartReader& own_parts = {});
std::string read_part(const Fields& part);
// An empty part needs no separator.
void append_part(std::string_view part, std::string_view separator, std::string& text);

// The note for a part or an item of this type.
std::string left_out(std::string_view type);

// Someone who asks about a picture is better told that it cannot be seen than answered blind. Call
// it for the last message of a request that has no tools, and so is not an agent's.
void refuse_question_about_media(const Fields& message);

}  // namespace shoal::gateway
