find_package(spdlog REQUIRED)

shoal_library(shoal_director
  SOURCES chooser.cc context_waits.cc crew.cc director.cc member.cc pace_watch.cc placement.cc
          replanner.cc residency.cc
  PUBLIC shoal_planner shoal_scheduler
  PRIVATE spdlog::spdlog)
