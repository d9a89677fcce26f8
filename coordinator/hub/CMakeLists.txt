find_package(CURL 7.85 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)

shoal_library(shoal_hub
  SOURCES backoff.cc download.cc downloads.cc early_refusal.cc hasher.cc http.cc hub.cc listing.cc reference.cc
          remote_files.cc repository_cache.cc settings.cc
  PUBLIC shoal_base
  PRIVATE CURL::libcurl nlohmann_json::nlohmann_json OpenSSL::Crypto shoal_convert shoal_gguf)
