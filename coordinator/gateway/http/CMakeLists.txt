find_package(Boost 1.81 CONFIG REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)

shoal_library(shoal_http
  SOURCES access.cc connection.cc exchange.cc listener.cc request_parser.cc server.cc tls_context.cc
  PUBLIC shoal_base
  PRIVATE Boost::headers OpenSSL::SSL shoal_channels shoal_tls spdlog::spdlog Threads::Threads)
