// Models with made-up weights, which the Python package tests/models writes on first use and
// caches under the build folder. Call from a test's own thread. Where there is no Python, the test
// ends there, as with SHOAL_REQUIRE.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace shoal::testing {

// The GGUF of a preset of tests/models/presets.py, such as "tiny-qwen35moe"; of a split one, the
// first part. Other tests share it, so copy it to change it.
std::filesystem::path test_model(const std::string& name);

// A model that answers with these pieces, all different and a token each, and ends its turn.
std::filesystem::path scripted_model(const std::vector<std::string>& pieces);

// A Hugging Face folder of that architecture, such as "qwen35moe".
std::filesystem::path test_checkpoint(const std::string& architecture);

// What `python -m MODULE ARGUMENTS` prints, run from the repository's root.
std::string run_python(const std::string& module, const std::vector<std::string>& arguments);

}  // namespace shoal::testing
