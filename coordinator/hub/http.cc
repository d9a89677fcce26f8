#include "coordinator/hub/http.h"

#include <curl/curl.h>

#include <cctype>
#include <cstdlib>
#include <exception>
#include <iomanip>
#include <memory>
#include <optional>
#include <thread>

namespace shoal::hub {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kMaxRedirects = 10;
constexpr long kBufferBytes = 512 << 10;
constexpr int kMaxRetries = 4;
constexpr std::chrono::milliseconds kFirstPause(150);

class Request {
 public:
  Request(const Settings& settings, const std::string& path, uint64_t offset, const BodySink& sink)
      : settings_(settings), sink_(sink) {
    set(CURLOPT_URL, (settings.endpoint + path).c_str());
    set(CURLOPT_USERAGENT, "shoal");
    set(CURLOPT_PROTOCOLS_STR, "http,https");
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, kMaxRedirects);
    if (settings.endpoint.starts_with("https:")) set(CURLOPT_REDIR_PROTOCOLS_STR, "https");
    if (!settings.ca_bundle.empty()) set(CURLOPT_CAINFO, settings.ca_bundle.c_str());
    if (!settings.token.empty()) {
      // libcurl drops this header when a redirect changes the host, the port or the scheme.
      headers_.reset(
          curl_slist_append(nullptr, ("Authorization: Bearer " + settings.token).c_str()));
      set(CURLOPT_HTTPHEADER, headers_.get());
    }
    if (offset > 0) set(CURLOPT_RANGE, concat(offset, '-').c_str());
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(settings.stall_timeout.count()));
    set(CURLOPT_BUFFERSIZE, kBufferBytes);
    set(CURLOPT_FAILONERROR, 1L);
    set(CURLOPT_ERRORBUFFER, error_text_);
    set(CURLOPT_WRITEFUNCTION, &Request::receive);
    set(CURLOPT_WRITEDATA, this);
  }

  void perform() {
    const CURLcode code = curl_easy_perform(curl_.get());
    if (sink_failure_) std::rethrow_exception(sink_failure_);
    if (code == CURLE_HTTP_RETURNED_ERROR) fail_with_status();
    if (code == CURLE_OK) return;
    const std::string cause = *error_text_ ? error_text_ : curl_easy_strerror(code);
    if (status() == 0 && code != CURLE_GOT_NOTHING && code != CURLE_RECV_ERROR) {
      throw Unreachable(concat("cannot reach ", settings_.endpoint, ": ", cause));
    }
    throw Interrupted(concat("the connection to ", settings_.endpoint, " failed: ", cause));
  }

  // Of the last response; empty if it has none.
  std::string header(const char* name) const {
    curl_header* found = nullptr;
    const CURLHcode code = curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &found);
    return code == CURLHE_OK ? found->value : "";
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  long status() const {
    long status = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &status);
    return status;
  }

  [[noreturn]] void fail_with_status() const {
    const long code = status();
    std::string answer = concat(settings_.endpoint, " answered HTTP ", code);
    if (const std::string why = header("X-Error-Message"); !why.empty()) answer += " (" + why + ")";
    if (code >= 500 || code == 408 || code == 429) throw Interrupted(answer);
    throw Refused(concat(answer, "; check the name, and if the model is private or gated, ",
                         settings_.token.empty() ? "set HF_TOKEN" : "that HF_TOKEN has access"));
  }

  // From "Content-Range: bytes 100-199/200".
  uint64_t body_start() const {
    const std::string range = header("Content-Range");
    if (status() != 206 || !range.starts_with("bytes ")) return 0;
    return std::strtoull(&range[range.find(' ')], nullptr, 10);
  }

  // No exception may cross libcurl.
  static size_t receive(char* data, size_t, size_t size, void* self) {
    Request& request = *static_cast<Request*>(self);
    try {
      if (!request.offset_) request.offset_ = request.body_start();
      request.sink_(*request.offset_, {data, size});
      *request.offset_ += size;
      return size;
    } catch (...) {
      request.sink_failure_ = std::current_exception();
      return 0;
    }
  }

  const Settings& settings_;
  const BodySink& sink_;
  std::optional<uint64_t> offset_;
  std::exception_ptr sink_failure_;
  char error_text_[CURL_ERROR_SIZE] = {};
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_{nullptr,
                                                                       curl_slist_free_all};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace

std::string http_get(const Settings& settings, const std::string& path, uint64_t offset,
                     const BodySink& sink) {
  Request request(settings, path, offset, sink);
  request.perform();
  return request.header("Link");
}

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (const char letter : path) {
    const auto code = static_cast<unsigned char>(letter);
    if (std::isalnum(code) || std::string_view("/-._~").find(letter) != std::string_view::npos) {
      escaped += letter;
    } else {
      escaped += concat('%', std::uppercase, std::hex, std::setfill('0'), std::setw(2), int{code});
    }
  }
  return escaped;
}

void with_retries(const std::function<void()>& attempt, const std::function<uint64_t()>& progress) {
  uint64_t height = progress();
  for (int retries = 0;; ++retries) {
    try {
      attempt();
      return;
    } catch (const Interrupted&) {
      if (progress() > height) {
        height = progress();
        retries = 0;
      }
      if (retries == kMaxRetries) throw;
    }
    std::this_thread::sleep_for(kFirstPause * (1 << retries));
  }
}

}  // namespace shoal::hub
