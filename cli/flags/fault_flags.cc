#include "cli/flags/fault_flags.h"

#include "coordinator/director/fault_options.h"

namespace shoal::cli {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr double kMostSeconds = 86400;
constexpr double kLeastTimeout = 0.1;

void declare_seconds(Flags& flags, std::string name, std::chrono::milliseconds& target,
                     double least, std::string help) {
  flags.add({.names = std::move(name),
             .value_name = "SECONDS",
             .help = std::move(help),
             .default_text = concat(Seconds(target).count()),
             .set = [&target, least](const std::string& text) {
               const double seconds = parse_real(text);
               if (seconds < least || seconds > kMostSeconds) {
                 fail("expected ", least, " to ", kMostSeconds, " seconds, not ", text);
               }
               target = std::chrono::round<std::chrono::milliseconds>(Seconds(seconds));
             }});
}

}  // namespace

void declare_fault_flags(Flags& flags, FaultOptions& options) {
  flags.group("Faults");
  declare_seconds(flags, "--heartbeat-timeout", options.heartbeat_timeout, kLeastTimeout,
                  "Notice a frozen or cut-off node within this time");
  declare_seconds(flags, "--hang-timeout", options.hang_timeout, kLeastTimeout,
                  "Notice a hung device within this time; allow twice the slowest layer's");
  declare_seconds(flags, "--grace-period", options.grace_period, 0,
                  "Wait this long for a lost worker before planning without it");
  declare_seconds(flags, "--grace-per-gb", options.grace_per_gb, 0,
                  "And this much longer for each GB of weights that it held");
  declare_seconds(flags, "--recovery-timeout", options.recovery_timeout, 0,
                  "How long requests wait for the workers that they need, not counting loads");
  declare_seconds(
      flags, "--fault-backoff", options.backoff, 0,
      "The first probation of a worker that keeps failing, and the pause between tries");
}

void declare_drain_flag(Flags& flags, std::chrono::milliseconds& timeout) {
  declare_seconds(flags, "--drain-timeout", timeout, 0,
                  "The most time for open requests after SIGTERM or SIGINT");
}

}  // namespace shoal::cli
