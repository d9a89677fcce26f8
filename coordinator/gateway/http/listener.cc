#include "coordinator/gateway/http/listener.h"

#include <fcntl.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <boost/asio/steady_timer.hpp>

#include "coordinator/gateway/http/tls_context.h"
#include "engine/base/error.h"

namespace shoal::gateway {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using namespace std::chrono_literals;

constexpr size_t kReadBytes = 16 << 10;
constexpr std::string_view kPlainTextRefusal =
    "HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n"
    "This port speaks HTTPS, so the URL must begin with https://\n";

// Or else child processes would hold our sockets open.
void close_on_exec(int descriptor) { fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

// A client that waits for a whole reply is sent nothing for minutes, and a router between us
// forgets a connection that is silent for so long.
void probe_while_silent(int descriptor) {
  constexpr int kOn = 1;
  constexpr int kSeconds = 30;
  setsockopt(descriptor, SOL_SOCKET, SO_KEEPALIVE, &kOn, sizeof kOn);
  setsockopt(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, &kSeconds, sizeof kSeconds);
}

class Socket final : public ClientSocket, public std::enable_shared_from_this<Socket> {
 public:
  Socket(tcp::socket socket, SSL_CTX* tls) : tcp_(std::move(socket)), alarm_(tcp_.get_executor()) {
    error_code ignored;
    tcp_.set_option(tcp::no_delay(true), ignored);
    close_on_exec(tcp_.native_handle());
    probe_while_silent(tcp_.native_handle());
    if (tls != nullptr) tls_.emplace(tcp_, SSL_new(tls));
  }

  void read(std::function<void(std::string_view)> done) override {
    if (tls_ && SSL_in_before(tls_->native_handle()) != 0) return shake_hands(std::move(done));
    const Moved moved = keeping_alive([this, done](size_t size) { done({input_.data(), size}); });
    tls_ ? tls_->async_read_some(asio::buffer(input_), moved)
         : tcp_.async_read_some(asio::buffer(input_), moved);
  }

  void write(std::string_view bytes, std::function<void(size_t)> done) override {
    const Moved moved = keeping_alive(std::move(done));
    tls_ ? tls_->async_write_some(asio::buffer(bytes), moved)
         : tcp_.async_write_some(asio::buffer(bytes), moved);
  }

  void set_alarm(Clock::time_point when, std::function<void()> ring) override {
    alarm_.expires_at(when);
    // One that was already due cannot be cancelled.
    alarm_.async_wait([self = shared_from_this(), when, ring](const error_code& cancelled) {
      if (!cancelled && self->alarm_.expiry() == when) ring();
    });
  }

  void post(std::function<void()> task) override {
    asio::post(tcp_.get_executor(), std::move(task));
  }

  void end_output() override {
    error_code ignored;
    if (!tls_) {
      tcp_.shutdown(tcp::socket::shutdown_send, ignored);
      return;
    }
    // Asio's shutdown would go on to read, and take a refused body for an error. This sends the
    // notice alone.
    SSL* session = tls_->native_handle();
    const int state = SSL_get_shutdown(session);
    SSL_set_shutdown(session, state | SSL_RECEIVED_SHUTDOWN);
    tls_->async_shutdown([self = shared_from_this()](error_code error) {
      self->tcp_.shutdown(tcp::socket::shutdown_send, error);
    });
    SSL_set_shutdown(session, state | SSL_SENT_SHUTDOWN);
  }

  void close() override {
    error_code ignored;
    tcp_.close(ignored);
    alarm_.expires_at(Clock::time_point::max());
  }

 private:
  using Moved = std::function<void(const error_code&, size_t)>;

  Moved keeping_alive(std::function<void(size_t)> done) {
    return [self = shared_from_this(), done](const error_code& error, size_t size) {
      done(error ? 0 : size);
    };
  }

  void shake_hands(std::function<void(std::string_view)> done) {
    tls_->async_handshake(
        asio::ssl::stream_base::server, [self = shared_from_this(), done](const error_code& error) {
          if (!error) return self->read(done);
          const bool was_http = error.category() == asio::error::get_ssl_category() &&
                                ERR_GET_REASON(error.value()) == SSL_R_HTTP_REQUEST;
          if (!was_http) return done({});
          self->tcp_.async_write_some(asio::buffer(kPlainTextRefusal),
                                      self->keeping_alive([done](size_t) { done({}); }));
        });
  }

  tcp::socket tcp_;
  std::optional<asio::ssl::stream<tcp::socket&>> tls_;
  asio::steady_timer alarm_;
  std::array<char, kReadBytes> input_;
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

class Listener::Impl {
 public:
  Impl(asio::io_context& context, const std::string& host, uint16_t wanted_port,
       const HttpsFiles& https)
      : tls(https.enabled() ? std::make_unique<TlsContext>(https) : nullptr),
        acceptor(listen_on(context, host, wanted_port)),
        port(acceptor.local_endpoint().port()),
        pause(context) {}

  void accept() {
    acceptor.async_accept([this](const error_code& error, tcp::socket socket) {
      if (!acceptor.is_open()) return;
      if (error) {
        // Out of descriptors, most likely, and some will be closed.
        pause.expires_after(100ms);
        pause.async_wait([this](const error_code&) { accept(); });
        return;
      }
      accept();  // first, in case there is no memory for this client
      on_client(std::make_shared<Socket>(std::move(socket), tls ? tls->current() : nullptr));
    });
  }

  const std::unique_ptr<TlsContext> tls;
  tcp::acceptor acceptor;
  const uint16_t port;
  asio::steady_timer pause;
  OnClient on_client;
};

Listener::Listener(asio::io_context& context, const std::string& host, uint16_t port,
                   const HttpsFiles& https)
    : impl_(std::make_unique<Impl>(context, host, port, https)) {}

Listener::~Listener() = default;

uint16_t Listener::port() const { return impl_->port; }

void Listener::start(OnClient on_client) {
  impl_->on_client = std::move(on_client);
  impl_->accept();
}

void Listener::close() { impl_->acceptor.close(); }

}  // namespace shoal::gateway
