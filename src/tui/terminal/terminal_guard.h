#pragma once

#include <termios.h>

#include <csignal>
#include <string>
#include <vector>

#include "kvmprof/base/os/file.h"

namespace kvmprof::tui {

// Holds back stderr, and undoes the full screen when a signal ends the process, where neither
// destructors nor ncurses can run.
class TerminalGuard {
 public:
  // `leave` is the control sequence that ends the full screen.
  explicit TerminalGuard(std::string leave);
  TerminalGuard(const TerminalGuard&) = delete;
  TerminalGuard& operator=(const TerminalGuard&) = delete;
  ~TerminalGuard();

 private:
  static void on_fatal_signal(int number);
  void hold_stderr();
  void release_stderr() const;
  void catch_fatal_signals();

  std::string leave_;
  termios modes_{};
  UniqueFd real_stderr_;
  UniqueFd held_stderr_;
  std::vector<char> signal_stack_;  // so that a stack overflow is handled too
  stack_t earlier_stack_{};
  std::vector<int> caught_;
};

}  // namespace kvmprof::tui
