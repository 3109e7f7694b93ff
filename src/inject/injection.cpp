#include "kvmprof/inject/injection.h"

#include <unistd.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/perfdata/write/rewriter.h"

#include "build_id_survey.h"
#include "jit_injector.h"

namespace kvmprof::inject {

std::vector<perfdata::BuildIdEntry> inject(const InjectionSettings& settings,
                                           Diagnostics& diagnostics) {
  OutputFile output(settings.output);
  if (isatty(output.fd()) != 0)
    fail_usage("a recording is not for a terminal: name a file with -o");
  output.keep_messages_out();
  const perfdata::Rewriter rewriter(settings.input);

  // What a reader skips is copied all the same, so its notes would mislead.
  Diagnostics untold;
  BuildIdSurvey survey(rewriter.read(untold), settings, diagnostics);
  perfdata::Metadata metadata = survey.metadata();
  std::vector<perfdata::BuildIdEntry> added = survey.missing_entries();
  JitInjector jit(settings.paths, diagnostics);
  if (settings.jit) jit.take_dumps_of(*rewriter.read(untold));
  std::ranges::copy(jit.images(), std::back_inserter(added));
  std::ranges::copy(added, std::back_inserter(metadata.build_ids));

  rewriter.write(output, metadata, jit.take_edits(), diagnostics);
  output.keep_previous();
  output.commit();
  return added;
}

}  // namespace kvmprof::inject
