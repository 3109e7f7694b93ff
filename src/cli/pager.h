#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <thread>

#include "kvmprof/base/os/file.h"

#include "messages.h"

namespace kvmprof::cli {

// While a Pager lives, standard output goes to the user's pager, and messages wait until that has
// given the terminal back. A thread starts the pager at the first output, so a command that fails
// at once never shows it. If the user quits it early, the whole process ends with status 0.
class Pager {
 public:
  // Null unless this is the foreground job of a terminal whose user wants a pager.
  static std::unique_ptr<Pager> open(Messages& messages);

  Pager(std::string command, Messages& messages);
  // Waits for the user to quit.
  ~Pager();

 private:
  void serve();
  // False if there is no such program, or it failed before it had read anything.
  bool run_pager() const;
  void copy_to_terminal() const;

  std::string command_;
  Messages& messages_;
  UniqueFd terminal_;
  UniqueFd text_;  // the pipe's reading end; while we hold it, no write raises SIGPIPE
  std::atomic<bool> command_has_ended_ = false;
  std::thread server_;
};

}  // namespace kvmprof::cli
