#include "cli/flags/http_flags.h"

#include <algorithm>
#include <iterator>
#include <sstream>
#include <utility>

#include "cli/flags/text_file.h"
#include "cli/process/loopback_names.h"
#include "engine/base/lower_case.h"
#include "proto/transport/address.h"
#include "proto/transport/log.h"

namespace shoal::cli {
namespace {

constexpr uint64_t kLeastMemory = 1 << 20;
constexpr uint64_t kLeastRequestMemory = 16 << 20;

// llama-server takes a list, or a socket's path.
std::string parse_host(const std::string& text) {
  if (text.find(',') != std::string::npos) {
    fail("not supported: the server listens on one address; 0.0.0.0 stands for all of them");
  }
  if (text.ends_with(".sock")) fail("not supported: the server listens only on TCP");
  return text;
}

}  // namespace

void KeyFlags::declare(Flags& flags, const std::string& name, std::string help) {
  flags.add({.kind = Flags::Kind::kList,
             .names = name,
             .value_name = "KEY,...",
             .help = std::move(help),
             .set = [this, name](const std::string& key) {
               // To llama.cpp "a,b" is one key. Cut at the comma, each half would open the door.
               if (key.starts_with('"')) {
                 fail(
                     "a key begins with a quotation mark; leave that out, and put a key that has "
                     "a comma in ",
                     name, "-file");
               }
               given_.push_back(key);
             }});
  flags.add({.kind = Flags::Kind::kRepeated,
             .names = name + "-file",
             .value_name = "FILE",
             .help = "Likewise, with a key on each line",
             .set = [this](const std::string& text) {
               // An unset shell variable must not pass for "no keys".
               if (text.empty()) fail("the value is empty");
               files_.push_back(parse_path(text));
             }});
}

std::vector<std::string> KeyFlags::keys() const {
  std::vector<std::string> keys = given_;
  for (const std::filesystem::path& file : files_) {
    const size_t before = keys.size();
    std::istringstream lines(read_text_file(file, "the key file"));
    for (std::string line; std::getline(lines >> std::ws, line);) {
      line.erase(line.find_last_not_of(" \t\r") + 1);
      if (!line.starts_with('#')) keys.push_back(line);
    }
    if (keys.size() == before) fail("the key file ", file.string(), " holds no key");
  }
  return keys;
}

void HttpFlags::declare(Flags& flags) {
  flags.group("HTTP");
  flags.add({.names = "--host",
             .value_name = "HOST",
             .help = "The address to listen on",
             .default_text = options_.host,
             .set = [this](const std::string& text) { options_.host = parse_host(text); }});
  flags.value("--port", "PORT", options_.port, "The port to listen on; 0 takes a free one");
  keys_.declare(flags, "--api-key", "Clients must send one of these");
  monitor_keys_.declare(flags, "--monitor-key",
                        "More keys; of several, only these see usage in /cluster and /metrics");
  flags.borrow({.name = "LLAMA_API_KEY", .flag = "--api-key"});
  flags.borrow({.name = "LLAMA_ARG_API_KEY_FILE", .flag = "--api-key-file"});
  flags.add({.kind = Flags::Kind::kList,
             .names = "--cors-origins",
             .value_name = "ORIGIN,...",
             .help = "Web pages that may call, besides those on localhost; * for all",
             .set = [this](const std::string& origin) {
               // To llama-server the word shuts out the pages on localhost's other ports.
               if (origin == "localhost") {
                 fail(
                     "not supported: pages on any port of localhost may always call; --api-key "
                     "keeps them out");
               }
               options_.access.origins.push_back(origin);
             }});
  flags.add({.kind = Flags::Kind::kSwitch,
             .names = "--webui,--ui",
             .negations = "--no-webui,--no-ui",
             .help = "Whether to serve the page at /",
             .default_text = "on",
             .set = [this](const std::string& text) { options_.no_page = !parse_switch(text); }});
  auto& [https, limits] = options_.http;
  flags.value("--ssl-cert-file", "FILE", https.certificate,
              "Speak HTTPS, with this PEM certificate and any intermediates after it");
  flags.value("--ssl-key-file", "FILE", https.key, "The certificate's private key");

  flags.group("HTTP limits");
  flags.count("--max-queue", options_.max_queue, 0, "Requests that may wait for a slot");
  flags.count("--max-connections", limits.connections, 1, "Connections that may be busy at once");
  flags.size("--request-memory", limits.request_memory_bytes,
             concat("For all that requests hold, from body to reply (default: ",
                    limits.request_memory_bytes >> 20, "M)"));
  flags.size("--http-memory", limits.memory_bytes,
             concat("Of that, for bodies, and as much for unsent replies (default: ",
                    limits.memory_bytes >> 20, "M)"));
  flags.count("-to,--timeout", timeout_seconds_, 1, "Seconds that a client may be idle or stalled");
}

gateway::GatewayOptions HttpFlags::options() const {
  gateway::GatewayOptions options = options_;
  auto& [https, limits] = options.http;
  if (https.certificate.empty() != https.key.empty()) {
    fail("HTTPS needs both --ssl-cert-file and --ssl-key-file");
  }
  if (limits.memory_bytes < kLeastMemory) fail("--http-memory: it must be at least 1M");
  if (limits.request_memory_bytes < kLeastRequestMemory)
    fail("--request-memory: it must be at least 16M");
  limits.timeout = std::chrono::seconds(timeout_seconds_);
  options.access.api_keys = keys_.keys();
  options.access.monitor_keys = monitor_keys_.keys();
  std::ranges::copy(options.access.monitor_keys, std::back_inserter(options.access.api_keys));
  options.host = listening_host("--host", options_.host);
  options.access.on_loopback = Address{options.host}.is_loopback();
  // On loopback a public name in the Host header is refused, but its owner chose this one.
  if (options.host != options_.host) {
    options.access.origins.push_back(concat(https.scheme(), "://", lower_case(options_.host)));
  }
  return options;
}

void announce_gateway(const gateway::GatewayOptions& options, uint16_t port) {
  const gateway::HttpsFiles& https = options.http.https;
  log_info("listening on ", https.scheme(), "://", Address{options.host, port}.text());
  if (options.access.has_several_keys() && options.access.monitor_keys.empty()) {
    log_info("with several keys, /cluster and /metrics show usage only to a --monitor-key");
  }
  if (options.access.on_loopback) return;
  if (options.access.api_keys.empty()) {
    log_warning("anyone who can reach that address may use the model; --api-key prevents it");
  } else if (!https.enabled()) {
    log_info("keys and prompts reach that address in plain text; --ssl-cert-file prevents it");
  }
  // To llama-server, a list of origins shuts out all others.
  if (!options.access.origins.empty() && options.access.api_keys.empty()) {
    log_info("pages on localhost may call beside the --cors-origins; --api-key keeps them out");
  }
}

}  // namespace shoal::cli
