// The flags that say where the gateway listens, who may call it, and how much it takes on.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "cli/flags/flags.h"
#include "coordinator/gateway/gateway.h"

namespace shoal::cli {

// API keys, for a server or for its client.
class KeyFlags {
 public:
  // Declares `name`, and `name`-file.
  void declare(Flags& flags, const std::string& name, std::string help);

  // Those given, then the files'. Throws an Error, which quotes none, if a file has no key.
  std::vector<std::string> keys() const;

 private:
  std::vector<std::string> given_;
  std::vector<std::filesystem::path> files_;
};

class HttpFlags {
 public:
  void declare(Flags& flags);

  // Throws an Error if the flags disagree.
  gateway::GatewayOptions options() const;

 private:
  gateway::GatewayOptions options_;
  KeyFlags keys_;
  KeyFlags monitor_keys_;
  uint32_t timeout_seconds_ = static_cast<uint32_t>(options_.http.limits.timeout.count());
};

// Logs where the gateway listens, and warns of what the network could do there.
void announce_gateway(const gateway::GatewayOptions& options, uint16_t port);

}  // namespace shoal::cli
