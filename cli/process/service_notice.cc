#include "cli/process/service_notice.h"

#include <systemd/sd-daemon.h>

#include <algorithm>

namespace shoal::cli {
namespace {

// A status may quote a worker, and a second line would be read as a notice of its own.
std::string status_line(std::string status) {
  std::ranges::replace(status, '\n', ' ');
  return "STATUS=" + status;
}

}  // namespace

void notify_status(const std::string& status) { sd_notify(0, status_line(status).c_str()); }

void notify_ready(const std::string& status) {
  sd_notify(0, ("READY=1\n" + status_line(status)).c_str());
}

void notify_stopping() { sd_notify(0, "STOPPING=1\nSTATUS=stopping"); }

}  // namespace shoal::cli
