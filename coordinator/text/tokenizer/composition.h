// Unicode's composed form, NFC. macOS keeps file names decomposed, and a model that was trained on
// composed text has hardly seen the pieces.
#pragma once

#include <string>
#include <string_view>

namespace shoal {

// If not, `compose` would change nothing.
bool may_compose(std::string_view text);

// Bytes that are not UTF-8 stay as they are. It takes linear time, since more than 64 combining
// marks in a row are composed 64 at a time.
std::string compose(std::string_view text);

}  // namespace shoal
