shoal_test(cli_test
  SOURCES commands/bench_test.cc terminal/progress_bar_test.cc
  LIBRARIES shoal_commands shoal_terminal)
