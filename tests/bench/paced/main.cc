// `shoal worker`, but on a device that only waits. __main__.py is the benchmark that starts it.
#include <sys/prctl.h>

#include <csignal>
#include <cstdlib>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "cli/flags/flags.h"
#include "cli/flags/link_flags.h"
#include "cli/process/local_workers.h"
#include "cli/process/stop_signal.h"
#include "cli/terminal/logging.h"
#include "engine/model/layout.h"
#include "proto/wire/weights/cache_dir.h"
#include "tests/bench/paced/hollow_file.h"
#include "tests/bench/paced/paced_backend.h"
#include "worker/server.h"

namespace shoal::paced {
namespace {

void serve(std::vector<std::string> arguments) {
  WorkerOptions options;
  std::filesystem::path model_path, timeline;
  Rates rates;
  std::vector<double> hit_rates;
  cli::Flags flags("paced_worker", "Pretend to run a share of a model", std::move(arguments));
  flags.value("--listen", "HOST:PORT", options.listen, "Where to listen");
  flags.value("--model", "FILE", model_path, "The hollow model that the coordinator will offer");
  flags.size("--memory", options.memory_bytes, "The device's memory");
  flags.value("--bandwidth", "N", rates.bytes, "The bytes that it reads in a second");
  flags.value("--compute", "N", rates.multiply_adds, "Its multiply-adds in a second");
  flags.value("--hit-rates", "P,...", hit_rates, "The chances of a chain of the head's guesses");
  flags.value("--timeline", "FILE", timeline, "Where to write when the device was busy");
  cli::declare_link_flags(flags, options.security);
  flags.parse();
  if (!(rates.bytes > 0 && rates.multiply_adds > 0) || hit_rates.empty()) {
    fail("it needs a --bandwidth, a --compute and --hit-rates");
  }

  const gguf::File model(model_path);
  remember_fingerprint(model, weights::cache_dir_or_default({}));
  options.model_dir = std::filesystem::absolute(model_path).parent_path();
  // To the planner, a card is a machine of its own.
  options.gpu_memory = GpuMemory{.bytes = options.memory_bytes, .card = timeline.string()};
  const MadeUpText text(read_layout(model).config.vocabulary, std::move(hit_rates));

  prctl(PR_SET_TIMERSLACK, 1UL);  // or every sleep would be 50 µs too long
  cli::prepare_links(options.security, {});
  cli::catch_stop_signals();
  const WorkerServer server([&] { return make_paced_backend(rates, text, timeline); }, options);
  announce_worker(server.address());
  cli::wait_for_stop_request();
}

}  // namespace
}  // namespace shoal::paced

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  try {
    shoal::cli::log_to_standard_error();
    shoal::paced::serve({argv + 1, argv + argc});
  } catch (const shoal::cli::HelpShown&) {
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    shoal::cli::report_fatal_error(error.what());
    return EXIT_FAILURE;
  }
}
