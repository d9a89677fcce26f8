#include <unistd.h>

#include <chrono>
#include <deque>
#include <functional>
#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>

#include "cli/client/gateway_client.h"
#include "cli/client/status_report.h"
#include "cli/commands/commands.h"
#include "cli/process/stop_signal.h"
#include "cli/terminal/terminal.h"
#include "coordinator/gateway/api/json.h"

namespace shoal::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::chrono::seconds kWatchInterval{1};
// Workers report their busy time about once a second, so a rate over one interval would flicker.
constexpr size_t kSamplesInRate = 4;

// Holds the terminal's second screen, so that the first comes back as it was.
class Screen {
 public:
  Screen() { std::cout << "\x1b[?1049h"; }
  ~Screen() { std::cout << "\x1b[?1049l" << std::flush; }
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;

  void show(const std::string& text) const { std::cout << "\x1b[H\x1b[J" + text << std::flush; }
};

StatusSample sample(const GatewayClient& client, const std::string& model,
                    const std::function<bool()>& cancelled = {}) {
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  return {client.get(model.empty() ? "/cluster" : "/cluster?model=" + GatewayClient::escaped(model),
                     cancelled),
          now.count()};
}

std::string report(const GatewayClient& client, const StatusSample& now,
                   const StatusSample* earlier = nullptr) {
  const std::optional<std::string> text = status_report(now, earlier);
  if (!text) client.reject_answer();
  return *text;
}

// Outlasts the server, whose absence is a state like any other.
void watch(const GatewayClient& client, const std::string& model, bool json) {
  catch_stop_signals();
  // A second Ctrl-C must not end the program with the terminal still on its second screen.
  const Interrupts interrupts;
  std::optional<Screen> screen;
  if (!json && terminal_columns(STDOUT_FILENO) > 0) screen.emplace();
  std::deque<StatusSample> samples;
  do {
    std::string text;
    try {
      samples.push_back(sample(client, model, [&] { return interrupts.came(); }));
      if (interrupts.came()) return;
      if (samples.size() > kSamplesInRate) samples.pop_front();
      text = report(client, samples.back(), samples.size() > 1 ? &samples.front() : nullptr);
      if (json) text = Json::parse(samples.back().json).dump();
    } catch (const Error& error) {
      samples.clear();
      text = json ? gateway::serialize({{"error", error.what()}}) : concat(error.what(), '\n');
    }
    if (screen) {
      screen->show(text + "\nCtrl-C leaves.\n");
    } else {
      std::cout << text << '\n' << std::flush;
    }
  } while (std::cout && !stop_requested(kWatchInterval));
}

}  // namespace

void status_command(Flags& flags) {
  GatewayFlags server{.url = "http://127.0.0.1:8080"};
  bool watching = false;
  bool json = false;
  std::string model;
  server.declare(flags);
  flags.value("-a,--alias", "NAME", model,
              "The model whose plan to show (default: the first that is loaded)");
  flags.toggle("-w,--watch", watching, "Report every second, with speeds, until Ctrl-C");
  flags.json(json);
  flags.example("shoal status");
  flags.example("shoal status --url http://gateway:8080 --watch");
  flags.parse();

  const GatewayClient client = server.client();
  if (watching) return watch(client, model, json);
  const StatusSample now = sample(client, model);
  const std::string text = report(client, now);
  std::cout << (json ? Json::parse(now.json).dump(2) + '\n' : text);
}

}  // namespace shoal::cli
