shoal_library(shoal_scheduler
  SOURCES admission.cc batching.cc pipeline.cc scheduler.cc
  PUBLIC shoal_model_types shoal_sampling)
