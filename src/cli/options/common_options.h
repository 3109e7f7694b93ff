// The options that are the program's rather than a command's own.
#pragma once

#include <initializer_list>
#include <string>
#include <utility>

#include "kvmprof/cli/command.h"

namespace kvmprof::cli {

void declare_no_pager(Options& options, bool& no_pager);
void declare_json(Options& options, bool& as_json);
// For --json. Fails if one of these options, each with whether it was given, has no such form.
void refuse_beside_json(std::initializer_list<std::pair<std::string_view, bool>> views);
// For what --tui and --stdio have said, if anything. Fails when a screen is wanted and none is
// there.
bool opens_screen(std::optional<bool> wanted);

void declare_guest_mount(Options& options, ksyms::KernelFiles& files);
// For the commands that read a guest's programs, which `record` does not.
void declare_guest_roots(Options& options, ksyms::KernelFiles& files);
void declare_guest_disks(Options& options, bool& uses_noted_disks);

struct CommonOptions {
  // The options that stand before the command's name.
  void declare_global(Options& options);
  // The options that follow a command's own.
  void declare_for(const CommandInfo& command, Options& options);

  Presentation presentation;
  GuestOptions guests;
  std::string buildid_dir;
  bool wants_help = false;
  bool wants_version = false;
};

}  // namespace kvmprof::cli
