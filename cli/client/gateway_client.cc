#include "cli/client/gateway_client.h"

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>
#include <nlohmann/json.hpp>
#include <utility>

#include "cli/process/loopback_names.h"
#include "cli/terminal/terminal.h"
#include "coordinator/hub/curl_handle.h"

namespace shoal::cli {
namespace {

constexpr long kPatienceSeconds = 10;
constexpr size_t kMaxHeldBytes = 64 << 20;

// Of a body in OpenAI's shape; empty for any other.
std::string error_message(const std::string& body) {
  const auto json = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
  const nlohmann::json::json_pointer place("/error/message");
  return json.contains(place) && json[place].is_string() ? json[place].get<std::string>() : "";
}

const char* advice_for(CURLcode code) {
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return "check the URL's host, and name a private CA with --ssl-ca-file";
    case CURLE_SSL_CONNECT_ERROR:
      return "if the server has no --ssl-cert-file, its URL begins with http://";
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
      return "give the URL that `shoal serve` logs, such as http://127.0.0.1:8080";
    default:
      return "is `shoal serve` running there? --url says where to look";
  }
}

// As libcurl reads it; empty if the URL is malformed.
std::string part_of(const std::string& url, CURLUPart which) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  char* part = nullptr;
  curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), CURLU_GUESS_SCHEME);
  curl_url_get(parsed.get(), which, &part, 0);
  const std::unique_ptr<char, decltype(&curl_free)> owner(part, curl_free);
  return part != nullptr ? part : "";
}

// The variable from which libcurl would take a proxy. There is none for a server on this machine,
// which a proxy would look for on its own, and with the key in hand.
std::string proxy_variable_for(const std::string& url) {
  std::string host = part_of(url, CURLUPART_HOST);
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  const bool https = part_of(url, CURLUPART_SCHEME) == "https";
  for (const std::string& name : split_list(https ? "https_proxy,HTTPS_PROXY,all_proxy,ALL_PROXY"
                                                  : "http_proxy,all_proxy,ALL_PROXY")) {
    const char* proxy = std::getenv(name.c_str());
    if (proxy != nullptr && *proxy != '\0') return leads_to_own_machine(host) ? "" : name;
  }
  return "";
}

}  // namespace

class GatewayClient::Transfer {
 public:
  Transfer(const GatewayClient& client, std::string_view path, std::function<bool()> cancelled)
      : url_(concat(client.url_, path)), cancelled_(std::move(cancelled)) {
    curl_.set(CURLOPT_NOPROGRESS, cancelled_ ? 0L : 1L);
    curl_.set(CURLOPT_XFERINFOFUNCTION, &Transfer::check);
    curl_.set(CURLOPT_XFERINFODATA, this);
    if (client.proxy_variable_.empty()) {
      curl_.set(CURLOPT_NOPROXY, "*");
    } else {
      of_proxy_ = concat(" (", client.proxy_variable_, " is set, so a proxy stands between unless ",
                         "no_proxy names the host)");
    }
    if (!client.ca_file_.empty()) curl_.set(CURLOPT_CAINFO, client.ca_file_.c_str());
    if (!client.api_key_.empty()) {
      curl_.set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      curl_.set(CURLOPT_XOAUTH2_BEARER, client.api_key_.c_str());
    }
  }

  std::string get() {
    curl_.set(CURLOPT_TIMEOUT, kPatienceSeconds);
    perform();
    return std::move(held_);
  }

  void stream(const std::string& body, std::function<void(std::string_view)> on_event) {
    on_event_ = std::move(on_event);
    curl_.add_header("Content-Type: application/json");
    curl_.set(CURLOPT_POSTFIELDS, body.c_str());
    perform();
  }

 private:
  void perform() {
    const CURLcode code = curl_.perform();
    if (code == CURLE_ABORTED_BY_CALLBACK) return;
    if (code != CURLE_OK) {
      fail("no answer from ", url_, ": ", curl_easy_strerror(code), "; ", advice_for(code),
           of_proxy_);
    }
    if (curl_.status() == 200) return;
    if (curl_.status() == 401) fail(url_, " needs the server's --api-key");
    if (curl_.status() == 400 && held_.find("HTTPS") != std::string::npos)
      fail(url_, " needs https://");
    if (const std::string cause = error_message(held_); !cause.empty()) fail(printable(cause));
    fail(url_, " answered with HTTP status ", curl_.status(),
         "; is that the port of `shoal serve`?", of_proxy_);
  }

  void take(std::string_view bytes) {
    held_ += bytes;
    if (held_.size() > kMaxHeldBytes) fail(url_, " answers with far more than a gateway would");
    if (!on_event_ || curl_.status() != 200) return;
    constexpr std::string_view kData = "data: ";
    for (size_t end = held_.find('\n'); end != std::string::npos; end = held_.find('\n')) {
      const std::string_view line(held_.data(), end);
      if (line.starts_with(kData)) on_event_(line.substr(kData.size()));
      held_.erase(0, end + 1);
    }
  }

  static int check(void* self, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    return static_cast<Transfer*>(self)->cancelled_() ? 1 : 0;
  }

  const std::string url_;
  const std::function<bool()> cancelled_;
  std::function<void(std::string_view)> on_event_;
  std::string of_proxy_;  // ends a message about a failure that may be a proxy's
  std::string held_;      // the body; of a stream, its unfinished line
  hub::CurlHandle curl_{url_, [this](std::string_view bytes) { take(bytes); }};
};

GatewayClient::GatewayClient(std::string url, std::string api_key, std::filesystem::path ca_file)
    : url_(std::move(url)), api_key_(std::move(api_key)), ca_file_(std::move(ca_file)) {
  // The page's address, too, with its view.
  url_.erase(std::min(url_.find('#'), url_.size()));
  while (url_.ends_with('/')) url_.pop_back();
  if (url_.ends_with("/v1")) url_.resize(url_.size() - 3);
  proxy_variable_ = proxy_variable_for(url_);
}

std::string GatewayClient::get(std::string_view path,
                               const std::function<bool()>& cancelled) const {
  return Transfer(*this, path, cancelled).get();
}

void GatewayClient::stream(std::string_view path, const std::string& body,
                           const std::function<void(std::string_view)>& on_event,
                           const std::function<bool()>& cancelled) const {
  Transfer(*this, path, cancelled).stream(body, on_event);
}

std::string GatewayClient::escaped(const std::string& text) {
  const std::unique_ptr<char, void (*)(void*)> safe(curl_easy_escape(nullptr, text.c_str(), 0),
                                                    curl_free);
  if (!safe) throw std::bad_alloc();
  return safe.get();
}

void GatewayClient::reject_answer() const { fail(url_, " did not answer as a Shoal gateway does"); }

void GatewayFlags::declare(Flags& flags) {
  flags.value("--url", "URL", url, "Where `shoal serve` listens");
  keys.declare(flags, "--api-key", "The server's key, if it has one");
  flags.value("--ssl-ca-file", "FILE", ca_file,
              "For HTTPS, the CA to trust in place of the system's");
}

GatewayClient GatewayFlags::client() const {
  // libcurl would take a bare number for an IP address.
  if (url.find_first_not_of("0123456789:") == std::string::npos) {
    fail("--url: expected a URL such as http://127.0.0.1:8080, not '", url, "'");
  }
  const std::vector<std::string> given = keys.keys();
  return {url, given.empty() ? "" : given.front(), ca_file};
}

}  // namespace shoal::cli
