#include "cli/flags/described_workers.h"

#include <charconv>
#include <cmath>
#include <initializer_list>
#include <string_view>

namespace shoal::cli {
namespace {

constexpr int64_t kMostNodes = 256;

// What kernels are taken to reach, of a described node's figures.
constexpr double kDecodeShareOfBandwidth = 0.8;
constexpr double kFloatShareOfCompute = 1.0 / 3;
// Between a desktop CPU, at under 10, and a large GPU, at over 50.
constexpr double kUsualMultiplyAddsPerByte = 20;

struct Unit {
  std::string_view name;
  double scale;
};

// A number from zero up, then one of `units`.
double parse_quantity(std::string_view text, std::initializer_list<Unit> units,
                      const char* example) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  for (const Unit& unit : units) {
    if (error != std::errc() || text.substr(end - text.data()) != unit.name) continue;
    if (std::isfinite(number * unit.scale) && number >= 0) return number * unit.scale;
  }
  fail("expected ", example, ", not '", text, "'");
}

double parse_rate(std::string_view text, std::initializer_list<Unit> units, const char* example) {
  const double rate =
      parse_quantity(text.ends_with("/s") ? text.substr(0, text.size() - 2) : text, units, example);
  if (rate < 1) fail("expected ", example, ", not '", text, "'");
  return rate;
}

}  // namespace

void DescribedWorkers::declare(Flags& flags) {
  flags.group("Described workers (in place of live ones)");
  flags.add({.kind = Flags::Kind::kRepeated,
             .names = "--node",
             .value_name = "KEY=VALUE,...",
             .help = "Nodes of one kind: memory, bandwidth, and optionally count, and compute in "
                     "multiply-adds a second; may be repeated",
             .set = [this](const std::string& text) { add_nodes(text); }});
  flags.add({.names = "--rtt",
             .value_name = "TIME",
             .help = "The round trip between them",
             .default_text = "0.2ms",
             .set = [this](const std::string& text) {
               link_.round_trip_seconds = parse_quantity(
                   text, {{"us", 1e-6}, {"ms", 1e-3}, {"s", 1}}, "a time such as 0.2ms or 50us");
             }});
  flags.add({.names = "--link-speed",
             .value_name = "RATE",
             .help = "The throughput between them",
             .default_text = "10Gbit",
             .set = [this](const std::string& text) {
               link_.bytes_per_second = parse_rate(
                   text, {{"Mbit", 1e6 / 8}, {"Gbit", 1e9 / 8}, {"MB", 1e6}, {"GB", 1e9}},
                   "a rate such as 10Gbit or 120MB/s");
             }});
}

std::vector<WorkerDescription> DescribedWorkers::workers() const {
  std::vector<WorkerDescription> workers = nodes_;
  for (WorkerDescription& worker : workers) worker.link = link_;
  return workers;
}

void DescribedWorkers::add_nodes(const std::string& description) {
  int64_t count = 1;
  uint64_t memory = 0;
  double bandwidth = 0;
  double compute = 0;
  for (const std::string& item : split_list(description)) {
    const size_t equals = item.find('=');
    const std::string key = item.substr(0, equals);
    const std::string value = equals == std::string::npos ? "" : item.substr(equals + 1);
    if (key == "count") {
      count = parse_integer(value, 1, kMostNodes);
    } else if (key == "memory") {
      memory = parse_size(value);
    } else if (key == "bandwidth") {
      bandwidth = parse_rate(value, {{"G", 1e9}, {"GB", 1e9}, {"T", 1e12}, {"TB", 1e12}},
                             "a bandwidth such as 220G or 1.8TB/s");
    } else if (key == "compute") {
      compute = parse_rate(value, {{"G", 1e9}, {"T", 1e12}}, "a compute such as 300G or 8T");
    } else {
      fail("expected count, memory, bandwidth or compute, not '", key, "'");
    }
  }
  if (memory == 0 || bandwidth == 0) {
    fail("a node needs its memory and bandwidth, as in count=2,memory=120G,bandwidth=220G");
  }
  if (compute == 0) compute = kUsualMultiplyAddsPerByte * bandwidth;
  for (; count > 0; --count) {
    nodes_.push_back({.name = concat("node-", nodes_.size() + 1),
                      .memory_bytes = memory,
                      .speed = {.peak_bytes_per_second = bandwidth,
                                .decode_bytes_per_second = kDecodeShareOfBandwidth * bandwidth,
                                .prefill_multiply_adds_per_second = compute,
                                .float_multiply_adds_per_second = kFloatShareOfCompute * compute}});
  }
}

}  // namespace shoal::cli
