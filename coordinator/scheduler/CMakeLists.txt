shoal_library(shoal_scheduler
  SOURCES admission.cc answers.cc batcher.cc cache_manager.cc copier.cc draft_costs.cc
          draft_policy.cc draft_shape.cc drafter.cc page_tree.cc pipeline.cc prefix_cache.cc
          sample_requests.cc scheduler.cc snapshot_pool.cc step_builder.cc steps_in_flight.cc
          vocabulary_use.cc waiting_queue.cc
  PUBLIC shoal_model_types shoal_sampling)
