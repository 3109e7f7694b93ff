// The input is a recording, which is read as `report` reads it.
#include <sys/mman.h>

#include "kvmprof/analysis/samples/profile.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/read/reader.h"
#include "kvmprof/resolve/sample_resolver.h"

#include "target.h"

namespace kvmprof {
namespace {

void name_frame(resolve::Symbolizer& symbolizer, resolve::FrameId frame) {
  for (const resolve::InlineFrame& level : symbolizer.levels(frame, resolve::Lines::Read)) {
    const std::string_view name = symbolizer.name(level.function);
    insist(printable(name) == name, "a function's name is printable");
  }
}

}  // namespace

void try_input(Bytes input) {
  unsetenv("DEBUGINFOD_URLS");
  const UniqueFd file(memfd_create("recording", MFD_CLOEXEC));
  insist(write_fully(file.get(), input), "the input can be stored");

  Diagnostics diagnostics;
  resolve::SampleResolver resolver(perfdata::open_recording(path_of_fd(file.get()), diagnostics),
                                   {.paths = {.symfs = fake_root()},
                                    .kernel_files = {.kallsyms = "/dev/null"},
                                    .guest_code = input.size() % 2 != 0},
                                   diagnostics);
  resolve::SymbolStore& store = resolver.store();
  analysis::Filter filter({}, store);
  const auto all = analysis::dimensions::all();
  const analysis::SortKeys keys(all.begin(), all.end());
  analysis::Profile profile({.keys = keys}, filter, store.metadata().events.size());
  resolver.run(profile);
  profile.for_each([&](const analysis::Profile::Entry& entry, const analysis::Counts&) {
    name_frame(store.symbolizer(), entry.frame);
    const Name comm = profile.key(entry.key).comm();
    insist(printable(*comm) == *comm, "a command's name is printable");
  });
  profile.name_coverage().note_unnamed(store, diagnostics);
}

}  // namespace kvmprof
