add_subdirectory(weights)
shoal_test(worker_test SOURCES memory_test.cc LIBRARIES shoal_worker)

add_executable(exchange_bench exchange_bench.cc)
target_link_libraries(exchange_bench PRIVATE shoal_weight_store shoal_worker)
target_compile_options(exchange_bench PRIVATE -O3)
