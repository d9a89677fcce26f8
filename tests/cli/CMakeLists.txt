shoal_test(progress_bar_test SOURCES terminal/progress_bar_test.cc LIBRARIES shoal_cluster_progress)
shoal_test(bench_test SOURCES commands/bench_test.cc LIBRARIES shoal_bench)
