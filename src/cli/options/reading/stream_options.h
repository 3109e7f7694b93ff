// -D and the event switch, which several commands share.
#pragma once

#include "kvmprof/cli/command.h"

#include "options/reading/reading_options.h"

namespace kvmprof::cli {

// -D, and for the commands that have a name for it, the same in the order of the file.
struct DumpOptions {
  void declare(Options& options);
  // Makes `reading` give a RawDump what it needs, if one is wanted.
  void prepare(ReadingOptions& reading, const Context& context) const;
  // Prints the dump, and then as count_records().
  void print_with_counts(resolve::SampleResolver& resolver, Output& out) const;

  bool wanted = false;
  bool keeps_file_order = false;
};

// Reads the recording, and prints what `report --stats` does about records and samples.
void count_records(resolve::SampleResolver& resolver, bool skips_empty, Output& out);

void declare_event_switch(Options& options, resolve::EventSwitchSettings& settings);

}  // namespace kvmprof::cli
