#include "cli/process/stop_signal.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <csignal>

#include "engine/base/error.h"

namespace shoal::cli {
namespace {

// Readable once a signal has come. A handler can reach nothing but static data.
int stop_event() {
  static const int event = eventfd(0, EFD_CLOEXEC);
  return event;
}

// The default action would not do for the second: a container's first process is immune to it.
void note_signal(int signal) {
  constexpr int kEndedBySignal = 128;
  if (stop_requested()) _exit(kEndedBySignal + signal);
  eventfd_write(stop_event(), 1);
}

// A handler, not a blocked mask, since child processes would inherit the mask.
void handle(int signal, void (*handler)(int), struct sigaction* previous = nullptr) {
  if (stop_event() < 0) fail_with_errno("cannot watch for signals");
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, previous);
}

}  // namespace

void catch_stop_signals() {
  handle(SIGINT, note_signal);
  handle(SIGTERM, note_signal);
}

bool stop_requested(std::chrono::milliseconds timeout) {
  pollfd watched = {.fd = stop_event(), .events = POLLIN};
  return poll(&watched, 1, static_cast<int>(timeout.count())) > 0;
}

void wait_for_stop_request() {
  while (!stop_requested(std::chrono::hours(24))) {
  }
}

Interrupts::Interrupts() {
  handle(SIGINT, [](int /*signal*/) { eventfd_write(stop_event(), 1); }, &previous_);
}

Interrupts::~Interrupts() { sigaction(SIGINT, &previous_, nullptr); }

void Interrupts::forget() {
  eventfd_t count = 0;
  if (came()) eventfd_read(stop_event(), &count);
}

}  // namespace shoal::cli
