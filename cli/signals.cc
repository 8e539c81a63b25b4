#include "signals.h"

#include <atomic>
#include <csignal>
#include <tuple>

#include "octavo/error.h"

namespace octavo::cli {
namespace {

constexpr int kNotWriting = -1;
/// kNotWriting, or while a file is being written, the signal that waits for it or 0.
std::atomic<int> waiting_signal = kNotWriting;

/// Ending by the signal itself, and not by an exit status, lets a shell stop its script too.
void end_by(int signal) {
  std::ignore = std::signal(signal, SIG_DFL);
  std::ignore = std::raise(signal);
}

void on_request_to_end(int signal) {
  int waiting = 0;
  if (!waiting_signal.compare_exchange_strong(waiting, signal) && waiting == kNotWriting) {
    end_by(signal);
  }
}

}  // namespace

void handle_signals() {
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::ignore = std::signal(signal, SIG_IGN);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    // One that was ignored, as under nohup, stays so.
    if (std::signal(signal, on_request_to_end) == SIG_IGN) {
      std::ignore = std::signal(signal, SIG_IGN);
    }
  }
}

void without_interruption(const std::function<void()>& write) {
  const auto finish = [] {
    if (const int signal = waiting_signal.exchange(kNotWriting); signal > 0) end_by(signal);
  };
  waiting_signal = 0;
  try {
    write();
  } catch (...) {
    finish();
    throw;
  }
  finish();
}

void throw_if_interrupted() {
  if (waiting_signal > 0) throw Error("interrupted");
}

}  // namespace octavo::cli
