shoal_test(progress_bar_test SOURCES progress_bar_test.cc LIBRARIES shoal_fetch_model)
shoal_test(bench_test SOURCES bench_test.cc LIBRARIES shoal_bench)
