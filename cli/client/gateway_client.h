// The command line's side of a running gateway's HTTP.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "cli/flags/flags.h"
#include "cli/flags/http_flags.h"

namespace shoal::cli {

// A server on this machine is dialled directly, whatever proxy the environment names.
// Every call throws an Error that says what to do about a server that is absent or refuses.
class GatewayClient {
 public:
  // `url` may end in /v1, as an OpenAI client's does. The other two may be empty.
  GatewayClient(std::string url, std::string api_key, std::filesystem::path ca_file = {});

  const std::string& url() const { return url_; }

  // As a value in a query.
  static std::string escaped(const std::string& text);

  // These two hang up within a second once `cancelled` holds, with whatever has come by then.
  std::string get(std::string_view path, const std::function<bool()>& cancelled = {}) const;
  // Posts `body`, and gives `on_event` the data of each server-sent event.
  void stream(std::string_view path, const std::string& body,
              const std::function<void(std::string_view)>& on_event,
              const std::function<bool()>& cancelled) const;

  // For a caller that cannot make sense of an answer.
  [[noreturn]] void reject_answer() const;

 private:
  class Transfer;

  std::string url_;
  std::string api_key_;
  std::filesystem::path ca_file_;
  std::string proxy_variable_;  // the one that names a proxy; empty if the server is dialled itself
};

// --url, and what it takes to be let in there.
struct GatewayFlags {
  std::string url;
  KeyFlags keys;
  std::filesystem::path ca_file;

  void declare(Flags& flags);
  GatewayClient client() const;
};

}  // namespace shoal::cli
