add_subdirectory(weights)

shoal_library(shoal_worker
  SOURCES berths.cc gpu_memory.cc held_share.cc joiner.cc memory.cc pace.cc partner_links.cc
          peer_link.cc pulse.cc remote_experts.cc resident_weights.cc server.cc session.cc stage.cc
          turns.cc
  PUBLIC shoal_engine shoal_proto
  PRIVATE shoal_weight_store shoal_weight_transfer)
