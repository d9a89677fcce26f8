#include "cli/flags/rope_flags.h"

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/error.h"

namespace shoal::cli {
namespace {

// llama.cpp takes zero for the model's own setting in some flags,
std::optional<double> parse_unless_zero(const std::string& text) {
  const double value = parse_real(text);
  if (value < 0) fail("expected a number above 0, or 0 for the model's own");
  return value == 0 ? std::nullopt : std::optional(value);
}

// and any negative number in the others.
std::optional<double> parse_unless_negative(const std::string& text) {
  const double value = parse_real(text);
  return value < 0 ? std::nullopt : std::optional(value);
}

}  // namespace

void declare_rope_flags(Flags& flags, RopeOverrides& rope) {
  const auto number = [&](std::string names, std::optional<double>& target, auto parse,
                          std::string help) {
    flags.add({.names = std::move(names),
               .value_name = "N",
               .help = std::move(help),
               .set = [&target, parse](const std::string& text) { target = parse(text); }});
  };

  flags.group("A longer context than the model's own (the defaults are in its file)");
  flags.add({.names = "--rope-scaling",
             .value_name = "none|linear|yarn",
             .help = "How to stretch RoPE",
             .set = [&rope](const std::string& text) {
               const std::vector<std::string> words = {"none", "linear", "yarn"};
               rope.scaling = static_cast<RopeScaling>(parse_choice(text, words));
             }});
  number("--rope-scale", rope.factor, parse_unless_zero,
         "Stretch it over N times the original context");
  number(
      "--rope-freq-scale", rope.factor,
      [](const std::string& text) {
        const std::optional<double> inverse = parse_unless_zero(text);
        return inverse ? std::optional(1 / *inverse) : std::nullopt;
      },
      "The same as --rope-scale 1/N");
  number("--rope-freq-base", rope.base, parse_unless_zero, "The base of RoPE's frequencies");
  flags.add({.names = "--yarn-orig-ctx",
             .value_name = "N",
             .help = "The context that the model was trained on",
             .set = [&rope](const std::string& text) {
               const auto tokens = static_cast<uint32_t>(parse_integer(text, 0, kMaxContext));
               rope.original_context = tokens == 0 ? std::nullopt : std::optional(tokens);
             }});
  number("--yarn-ext-factor", rope.extrapolation, parse_unless_negative,
         "How far YaRN spares the high frequencies, from 0 to 1");
  number("--yarn-attn-factor", rope.attention_factor, parse_unless_negative,
         "Multiplies the magnitude that RoPE gives to queries and keys");
  number("--yarn-beta-fast", rope.beta_fast, parse_unless_negative,
         "YaRN spares what turns more than N times in the original context");
  number("--yarn-beta-slow", rope.beta_slow, parse_unless_negative,
         "YaRN stretches in full what turns less than N times");
}

}  // namespace shoal::cli
