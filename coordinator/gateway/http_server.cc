// The only file that includes Beast, which is slow to compile.
#include "coordinator/gateway/http_server.h"

#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>
#include <utility>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http.hpp>

#include "engine/base/error.h"
#include "engine/base/lower_case.h"

namespace shoal::gateway {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using asio::awaitable;
using asio::use_awaitable;
using asio::ip::tcp;
using boost::system::error_code;
using namespace std::chrono_literals;

constexpr uint32_t kMaxHeaderBytes = 64 << 10;
constexpr size_t kReadBytes = 16 << 10;
constexpr size_t kOffloadThreads = 4;
// How long a client may take over a request's header, or go without moving a byte that it should.
constexpr auto kClientPatience = 120s;
constexpr auto kKeepAliveInterval = 2s;
constexpr auto kLingerTime = 5s;
constexpr auto kFlushTime = 1s;

// Or else child processes would hold our sockets open.
void close_on_exec(int descriptor) { fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

// What of a request decides how its response is framed.
struct Framing {
  unsigned version = 11;
  bool keep_alive = false;
  bool head_only = false;
};

// Turns a response into bytes, which wait here until the connection takes them. So a slow client
// holds up nobody, and costs at most the memory of its own reply.
class Exchange final : public HttpExchange {
 public:
  Exchange(const asio::any_io_executor& executor, Framing framing)
      : changed_(executor), head_only_(framing.head_only) {
    header_.version(framing.version);
    header_.keep_alive(framing.keep_alive);
  }

  bool open() const override { return open_; }

  void set_header(std::string name, std::string value) override { header_.set(name, value); }

  void respond(const HttpResponse& response) override {
    header_.result(response.status);
    if (header_.result() != http::status::no_content) {
      header_.set(http::field::content_type, response.content_type);
      header_.content_length(response.body.size());
    }
    queue(concat(header_.base()));
    if (!head_only_) queue(response.body);
    close();
  }

  void begin_events(std::string keep_alive) override {
    keep_alive_ = std::move(keep_alive);
    header_.set(http::field::content_type, "text/event-stream");
    header_.set(http::field::cache_control, "no-cache");
    header_.set("X-Accel-Buffering", "no");
    // HTTP/1.0, which proxies still speak, ends a stream by closing the connection.
    if (header_.version() >= 11) {
      header_.chunked(true);
    } else {
      header_.keep_alive(false);
    }
    queue(concat(header_.base()));
  }

  void send(std::string_view events) override {
    if (events.empty()) return;
    queue(header_.chunked() ? concat(std::hex, events.size(), "\r\n", events, "\r\n") : events);
  }

  void end() override {
    if (header_.chunked()) queue("0\r\n\r\n");
    close();
  }

  void on_interruption(std::function<void(Interruption)> handler) override {
    if (open_) interrupted_ = std::move(handler);
  }

  void interrupt(Interruption cause) {
    reusable_ = false;
    if (const auto handler = std::exchange(interrupted_, {})) handler(cause);
    close();
  }

  bool connection_reusable() const { return reusable_ && header_.keep_alive(); }

  // Empty when there will be no more.
  awaitable<std::string> next_bytes() {
    while (open_ && outbox_.empty()) {
      error_code woken;
      changed_.expires_after(kKeepAliveInterval);
      co_await changed_.async_wait(asio::redirect_error(use_awaitable, woken));
      if (!woken) send(keep_alive_);
    }
    co_return std::exchange(outbox_, {});
  }

 private:
  void queue(std::string_view bytes) {
    if (!open_) return;
    outbox_ += bytes;
    changed_.cancel();
  }

  // Dropping the handler may destroy our caller, so it waits until that has returned.
  void close() {
    open_ = false;
    changed_.cancel();
    asio::post(changed_.get_executor(), [dropped = std::exchange(interrupted_, {})] {});
  }

  asio::steady_timer changed_;
  http::response<http::empty_body> header_;
  bool head_only_;
  std::string keep_alive_;
  std::string outbox_;
  std::function<void(Interruption)> interrupted_;
  bool open_ = true;
  bool reusable_ = true;
};

HttpRequest to_request(http::request<http::string_body> message) {
  const std::string target(message.target());
  HttpRequest request{.method = std::string(message.method_string()),
                      .path = target.substr(0, target.find('?')),
                      .body = std::move(message.body())};
  for (const auto& field : message) {
    request.headers.emplace(lower_case(std::string(field.name_string())),
                            std::string(field.value()));
  }
  return request;
}

// One client's requests, each answered in turn.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, HttpHandler& handler)
      : stream_(std::move(socket)), handler_(handler) {
    error_code ignored;
    stream_.socket().set_option(tcp::no_delay(true), ignored);
    close_on_exec(stream_.socket().native_handle());
    buffer_.reserve(kReadBytes);
  }

  // Throws when the client has gone.
  awaitable<void> run() {
    for (bool reusable = true; reusable;) {
      co_await read_and_dispatch();
      co_await write_response();
      reusable = std::exchange(exchange_, nullptr)->connection_reusable();
    }
    if (!stopping_) co_await linger();
  }

  void stop() {
    stopping_ = true;
    if (exchange_) {
      exchange_->interrupt(Interruption::kServerStopping);
    } else {
      abandon();
    }
  }

  void abandon() {
    stream_.close();
    if (exchange_) exchange_->interrupt(Interruption::kClientLeft);
  }

 private:
  using Parser = http::request_parser<http::string_body>;

  awaitable<void> read_and_dispatch() {
    Parser parser;
    parser.header_limit(kMaxHeaderBytes);
    parser.body_limit(HttpServer::kMaxBodyBytes);
    const error_code error = co_await read(parser);
    if (error) {
      refuse(error);
      co_return;
    }
    const auto& message = parser.get();
    exchange_ = std::make_shared<Exchange>(
        stream_.get_executor(),
        Framing{message.version(), message.keep_alive(), message.method() == http::verb::head});
    handler_.handle(to_request(parser.release()), exchange_);
  }

  awaitable<error_code> read(Parser& parser) {
    error_code error;
    stream_.expires_after(kClientPatience);
    while (!error && !parser.is_done()) {
      const bool had_header = parser.is_header_done();
      co_await http::async_read_some(stream_, buffer_, parser,
                                     asio::redirect_error(use_awaitable, error));
      if (error || !parser.is_header_done()) continue;
      if (!had_header && beast::iequals(parser.get()[http::field::expect], "100-continue")) {
        co_await write("HTTP/1.1 100 Continue\r\n\r\n");
      }
      stream_.expires_after(kClientPatience);
    }
    co_return error;
  }

  void refuse(const error_code& error) {
    const bool malformed = error.category() == error_code(http::error::bad_method).category() &&
                           error != http::error::end_of_stream &&
                           error != http::error::partial_message;
    if (!malformed) throw boost::system::system_error(error);
    exchange_ = std::make_shared<Exchange>(stream_.get_executor(), Framing{});
    if (error == http::error::body_limit) {
      exchange_->respond(handler_.refusal(
          413, concat("the body is larger than ", HttpServer::kMaxBodyBytes >> 20, " MiB")));
    } else if (error == http::error::header_limit) {
      exchange_->respond(handler_.refusal(
          431, concat("the headers are larger than ", kMaxHeaderBytes >> 10, " KiB")));
    } else {
      exchange_->respond(handler_.refusal(400, "the request is not HTTP/1.1: " + error.message()));
    }
  }

  awaitable<void> write_response() {
    if (exchange_->open()) watch_for_departure();
    for (;;) {
      const std::string bytes = co_await exchange_->next_bytes();
      if (bytes.empty()) break;
      co_await write(bytes);
    }
    stream_.socket().cancel();
  }

  // A client that waits for a whole reply is sent nothing, so only reading shows that it has left.
  void watch_for_departure() {
    stream_.socket().async_receive(
        asio::buffer(&peeked_, 1), tcp::socket::message_peek,
        [self = shared_from_this()](const error_code& error, size_t /*bytes*/) {
          if (error && error != asio::error::operation_aborted) self->abandon();
        });
  }

  awaitable<void> write(std::string_view bytes) {
    while (!bytes.empty()) {
      stream_.expires_after(kClientPatience);
      const size_t written = co_await stream_.async_write_some(asio::buffer(bytes), use_awaitable);
      bytes.remove_prefix(written);
    }
  }

  // Closing with input unread would reset the connection, and the client would miss our refusal.
  awaitable<void> linger() {
    stream_.socket().shutdown(tcp::socket::shutdown_send);
    stream_.expires_after(kLingerTime);
    buffer_.clear();
    for (;;) co_await stream_.async_read_some(buffer_.prepare(kReadBytes), use_awaitable);
  }

  beast::tcp_stream stream_;
  beast::flat_buffer buffer_;
  HttpHandler& handler_;
  std::shared_ptr<Exchange> exchange_;  // while a request is being answered
  char peeked_ = 0;
  bool stopping_ = false;
};

tcp::acceptor listen_on(asio::io_context& context, const std::string& host, uint16_t port) {
  try {
    const auto found =
        tcp::resolver(context).resolve(host, std::to_string(port), tcp::resolver::numeric_service);
    // Of a name's addresses, the IPv4 one is what all clients try.
    const auto preferred = std::find_if(found.begin(), found.end(), [](const auto& entry) {
      return entry.endpoint().address().is_v4();
    });
    tcp::acceptor acceptor(context,
                           (preferred == found.end() ? found.begin() : preferred)->endpoint());
    close_on_exec(acceptor.native_handle());
    return acceptor;
  } catch (const boost::system::system_error& error) {
    fail("cannot listen on ", host, " port ", port, ": ", error.code().message());
  }
}

}  // namespace

class HttpServer::Impl {
 public:
  Impl(const std::string& host, uint16_t wanted_port)
      : acceptor_(listen_on(*context, host, wanted_port)),
        port_(acceptor_.local_endpoint().port()) {}

  void stop() {
    pool.stop();
    pool.join();
    context->stop();
    if (thread_.joinable()) thread_.join();

    // From here on, this is the server's thread.
    acceptor_.close();
    context->restart();
    for (const auto& connection : connections_) connection->stop();
    context->run_for(kFlushTime);
    context->restart();
    for (const auto& connection : connections_) connection->abandon();
    context->run();
  }

  uint16_t port() const { return port_; }

  void start(HttpHandler& handler) {
    asio::co_spawn(*context, accept(handler), asio::detached);
    thread_ = std::thread([this] { context->run(); });
  }

  const std::shared_ptr<asio::io_context> context = std::make_shared<asio::io_context>();
  asio::thread_pool pool{kOffloadThreads};

 private:
  awaitable<void> accept(HttpHandler& handler) {
    asio::steady_timer pause(*context);
    for (;;) {
      error_code error;
      tcp::socket socket =
          co_await acceptor_.async_accept(asio::redirect_error(use_awaitable, error));
      if (!acceptor_.is_open()) co_return;
      if (error) {
        // Out of descriptors, most likely, and some will be closed.
        pause.expires_after(100ms);
        co_await pause.async_wait(use_awaitable);
        continue;
      }
      const auto connection = std::make_shared<Connection>(std::move(socket), handler);
      connections_.insert(connection);
      asio::co_spawn(*context, connection->run(), [this, connection](const std::exception_ptr&) {
        connection->abandon();
        connections_.erase(connection);
      });
    }
  }

  tcp::acceptor acceptor_;
  uint16_t port_;
  std::set<std::shared_ptr<Connection>> connections_;
  std::thread thread_;
};

HttpServer::HttpServer(const std::string& host, uint16_t port)
    : impl_(std::make_unique<Impl>(host, port)) {}

HttpServer::~HttpServer() { impl_->stop(); }

uint16_t HttpServer::port() const { return impl_->port(); }

void HttpServer::start(HttpHandler& handler) { impl_->start(handler); }

HttpServer::Post HttpServer::poster() const {
  return [context = impl_->context](Task task) { asio::post(*context, std::move(task)); };
}

void HttpServer::offload(std::function<Task()> work) {
  asio::post(impl_->pool, [post = poster(), work = std::move(work)] { post(work()); });
}

}  // namespace shoal::gateway
