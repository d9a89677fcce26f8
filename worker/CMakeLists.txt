add_subdirectory(weights)

shoal_library(shoal_worker
  SOURCES memory.cc peer_link.cc remote_experts.cc server.cc session.cc stage.cc
  PUBLIC shoal_engine shoal_proto
  PRIVATE shoal_weight_store)
