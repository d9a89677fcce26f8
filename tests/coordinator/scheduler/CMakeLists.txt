shoal_test(scheduler_test
  SOURCES drafts_test.cc pace_test.cc page_tree_test.cc queue_test.cc reuse_test.cc
          scheduler_test.cc simulation.cc simulation_test.cc
  LIBRARIES shoal_engine shoal_scheduler)

shoal_test(scheduler_allocation_test SOURCES allocation_test.cc LIBRARIES shoal_scheduler)
