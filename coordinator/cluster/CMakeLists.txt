shoal_library(shoal_weight_sender
  SOURCES weight_sender.cc
  PUBLIC shoal_model_types
  PRIVATE shoal_weight_transfer)
