#pragma once

#include <filesystem>
#include <string_view>

namespace shoal::cli {

// What `-hf REPO[:QUANT]` does: hub::resolve with the environment's settings, and with progress
// on standard error.
std::filesystem::path fetch_model(std::string_view reference);

}  // namespace shoal::cli
