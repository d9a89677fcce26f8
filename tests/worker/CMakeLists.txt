add_subdirectory(weights)
shoal_test(worker_test SOURCES memory_test.cc LIBRARIES shoal_worker)
