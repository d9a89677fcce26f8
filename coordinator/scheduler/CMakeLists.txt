shoal_library(shoal_scheduler
  SOURCES admission.cc answers.cc batching.cc drafter.cc drafting.cc pipeline.cc prefix_cache.cc
          reuse.cc sample_requests.cc scheduler.cc snapshots.cc waiting_queue.cc
  PUBLIC shoal_model_types shoal_sampling)
