#include "coordinator/gateway/http/request_parser.h"

#include <algorithm>
#include <utility>

#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>

#include "engine/base/error.h"
#include "engine/base/lower_case.h"

namespace shoal::gateway {

namespace http = boost::beast::http;

namespace {

// Beast's own allocates all that the head promises, before any of it has come.
struct GrowingBody : http::string_body {
  struct reader : http::string_body::reader {  // NOLINT(readability-identifier-naming)
    using http::string_body::reader::reader;

    static void init(const boost::optional<uint64_t>& /*length*/,
                     boost::system::error_code& error) {
      error = {};
    }
  };
};

}  // namespace

class RequestParser::Impl : public http::request_parser<GrowingBody> {
 public:
  uint64_t max_body_bytes = 0;
  size_t head_bytes = 0;
};

RequestParser::RequestParser(uint64_t max_body_bytes) : impl_(std::make_unique<Impl>()) {
  impl_->max_body_bytes = max_body_bytes;
  impl_->header_limit(HttpLimits::kMaxHeaderBytes);
  impl_->body_limit(max_body_bytes);
}

RequestParser::~RequestParser() = default;

void RequestParser::consume(std::string& input) {
  const bool had_head = has_head();
  boost::system::error_code error;
  size_t used = 0;
  while (!error && used < input.size() && !done() && has_head() == had_head) {
    used += impl_->put(boost::asio::const_buffer(&input[used], input.size() - used), error);
  }
  input.erase(0, used);
  if (!had_head) impl_->head_bytes += used;

  const bool incomplete = error == http::error::need_more;
  // Beast's own limit misses headers that come a line at a time, chunk extensions and trailers.
  if (error == http::error::header_limit || impl_->head_bytes > HttpLimits::kMaxHeaderBytes ||
      (incomplete && input.size() >= HttpLimits::kMaxHeaderBytes)) {
    throw BadRequest{
        431, concat("the headers are larger than ", HttpLimits::kMaxHeaderBytes >> 10, " KiB")};
  }
  if (error == http::error::body_limit) {
    throw BadRequest{413, concat("the body is larger than ", impl_->max_body_bytes >> 20, " MiB")};
  }
  if (error && !incomplete)
    throw BadRequest{400, "the request is not HTTP/1.1: " + error.message()};
}

bool RequestParser::started() const { return impl_->got_some(); }
bool RequestParser::has_head() const { return impl_->is_header_done(); }
bool RequestParser::done() const { return impl_->is_done(); }
size_t RequestParser::body_bytes() const { return impl_->get().body().size(); }

HttpRequest RequestParser::head() const {
  const auto& message = impl_->get();
  const std::string target(message.target());
  const size_t mark = target.find('?');
  HttpRequest request{.method = std::string(message.method_string()),
                      .path = target.substr(0, mark),
                      .query = mark != std::string::npos ? target.substr(mark + 1) : ""};
  // A base URL that ends in a slash leaves two in a row.
  const auto are_slashes = [](char first, char second) { return first == '/' && second == '/'; };
  request.path.erase(std::ranges::unique(request.path, are_slashes).begin(), request.path.end());
  for (const auto& field : message) {
    request.headers.emplace(lower_case(std::string(field.name_string())),
                            std::string(field.value()));
  }
  return request;
}

Framing RequestParser::framing() const {
  const auto& message = impl_->get();
  // After a request that was not read to its end, the next one cannot be found.
  return {.version = message.version(),
          .keep_alive = done() && message.keep_alive(),
          .head_only = message.method() == http::verb::head};
}

std::string RequestParser::take_body() { return std::move(impl_->get().body()); }

std::string_view reason_phrase(unsigned status) {
  const auto phrase = http::obsolete_reason(http::int_to_status(status));
  return {phrase.data(), phrase.size()};
}

}  // namespace shoal::gateway
