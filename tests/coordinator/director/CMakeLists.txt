find_package(spdlog REQUIRED)

shoal_test(director_test
  SOURCES director_test.cc household.cc residency_test.cc schedules_test.cc world.cc
          ../planner/shapes.cc ../scheduler/simulation.cc
  LIBRARIES shoal_director shoal_engine spdlog::spdlog)
# Ten thousand schedules take longer to run than to optimise.
target_compile_options(director_test PRIVATE -O1)
