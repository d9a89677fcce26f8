// How the commands write figures, for people and as JSON.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <ostream>
#include <string>

#include "engine/ops/device_speed.h"

namespace shoal::cli {

// With this many digits after the point.
std::string decimal(double value, int digits);

// Such as "0-3", or "-" if it is empty.
std::string range_text(uint32_t first, uint32_t end);

nlohmann::ordered_json speed_json(const DeviceSpeed& speed);

void print_json(std::ostream& out, const nlohmann::ordered_json& report);

}  // namespace shoal::cli
