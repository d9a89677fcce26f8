#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdlib>
#include <exception>
#include <iomanip>
#include <iostream>
#include <string>
#include <vector>

#include "cli/commands/commands.h"
#include "cli/terminal/logging.h"
#include "coordinator/hub/hub.h"
#include "engine/backend/gpu/visible_gpus.h"

namespace shoal::cli {
namespace {

struct Command {
  const char* name;
  const char* summary;
  void (*run)(Flags&);
};

constexpr Command kCommands[] = {
    {"serve", "Serve models through OpenAI's, Anthropic's and Ollama's APIs", serve_command},
    {"chat", "Talk to a model in the terminal", chat_command},
    {"worker", "Hold a share of a model for a coordinator", worker_command},
    {"pull", "Download a model from huggingface.co, and print its path", pull_command},
    {"list", "Show the models and the workers' caches on this machine, with their sizes",
     list_command},
    {"rm", "Delete one of those", rm_command},
    {"plan", "Show how a model would be placed, and how fast it would run", plan_command},
    {"bench", "Measure prefill and decode speed", bench_command},
    {"perplexity", "Measure a model's quality on a text, or against another's", perplexity_command},
    {"status", "Show a running cluster's plan and workers", status_command},
    {"doctor", "Check this machine's devices, and time their kernels", doctor_command},
    {"convert", "Make a GGUF file from safetensors or from another, and quantize it",
     convert_command},
    {"fit", "Prune and quantize a model until it fits these workers, or a size", fit_command},
    {"certs", "Make a cluster's CA and certificates, for mutual TLS", certs_command},
};

void print_usage(std::ostream& out) {
  out << "Shoal serves one language model from several machines as if they were one.\n\n"
         "Usage: shoal COMMAND [FLAGS]\n\nCommands:\n";
  for (const Command& command : kCommands) {
    out << "  " << std::left << std::setw(12) << command.name << command.summary << '\n';
  }
  out << "\nExamples:\n"
         "  shoal chat -hf HuggingFaceTB/SmolLM2-135M-Instruct\n"
         "  shoal serve -m model.gguf --local-workers 2 --split layers\n"
         "  shoal status --watch\n"
         "\n`shoal COMMAND --help` lists a command's flags, with examples.\n"
         "`shoal --version` prints the version.\n";
}

void print_version() { std::cout << "shoal " SHOAL_VERSION "\n"; }

void run_command(const std::string& name, std::vector<std::string> arguments) {
  std::vector<std::string> names;
  for (const Command& command : kCommands) {
    if (name == command.name) {
      Flags flags("shoal " + name, command.summary, std::move(arguments));
      // It forbids downloads, so it holds for every command that could start one.
      flags.borrow({.name = "LLAMA_ARG_OFFLINE", .flag = "--offline"});
      try {
        command.run(flags);
      } catch (const VersionAsked&) {
        print_version();
      }
      return;
    }
    names.emplace_back(command.name);
  }
  fail("unknown command '", name, "'", suggestion(name, names), "; see `shoal --help`");
}

int run(const std::vector<std::string>& words) {
  if (words.empty()) {
    print_usage(std::cerr);
    return EXIT_FAILURE;
  }
  const std::string& first = words[0];
  if (first == "--version") {
    print_version();
  } else if (first == "help" && words.size() > 1) {
    run_command(words[1], {"--help"});
  } else if (first == "help" || first == "--help" || first == "-h") {
    print_usage(std::cout);
  } else {
    run_command(first, {words.begin() + 1, words.end()});
  }
  if (!std::cout.flush()) fail("cannot write to standard output");
  return EXIT_SUCCESS;
}

// Scripts tell by it whether another model, or a later try, may do better.
int exit_status(const std::exception& error) {
  if (dynamic_cast<const hub::Refused*>(&error)) return 3;
  if (dynamic_cast<const hub::Unreachable*>(&error)) return 4;
  return EXIT_FAILURE;
}

}  // namespace
}  // namespace shoal::cli

int main(int argc, char** argv) {
  // A closed pipe or socket is an error to handle, not a reason to die.
  std::signal(SIGPIPE, SIG_IGN);
  try {
    shoal::hide_unusable_gpus();
    shoal::cli::log_to_standard_error();
    return shoal::cli::run({argv + 1, argv + argc});
  } catch (const shoal::cli::HelpShown&) {
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    shoal::cli::report_fatal_error(error.what());
    return shoal::cli::exit_status(error);
  }
}
