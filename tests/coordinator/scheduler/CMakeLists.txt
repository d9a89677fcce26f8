shoal_test(scheduler_test
  SOURCES scheduler_test.cc simulation.cc simulation_test.cc
  LIBRARIES shoal_scheduler)
