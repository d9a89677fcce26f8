shoal_library(shoal_weight_sender
  SOURCES opened_model.cc weight_sender.cc
  PUBLIC shoal_model_types
  PRIVATE shoal_proto shoal_weight_transfer)

shoal_library(shoal_masker SOURCES masker.cc PUBLIC shoal_scheduler)

shoal_library(shoal_cluster
  SOURCES coordinator.cc deployment.cc directory.cc fleet.cc plan_basis.cc remote_worker.cc
          roster.cc served_layout.cc staging.cc survey.cc tenant.cc transfer.cc
  PUBLIC shoal_director shoal_masker shoal_planner shoal_proto shoal_scheduler shoal_weight_sender)
