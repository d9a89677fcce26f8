// What a Type=notify unit tells systemd. Outside one, these do nothing.
#pragma once

#include <string>

namespace shoal::cli {

// The line that `systemctl status` shows.
void notify_status(const std::string& status);

// Completes `systemctl start`, and releases the units that are ordered after this one.
void notify_ready(const std::string& status);

void notify_stopping();

}  // namespace shoal::cli
