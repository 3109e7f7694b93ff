#include "kvmprof/base/error.h"
#include "kvmprof/output/archive/bundle.h"

#include "commands.h"
#include "event_listing.h"
#include "options/reading/default_input.h"
#include "options/reading/reading_options.h"

namespace kvmprof::cli {
namespace {

class EvlistCommand : public Command {
 public:
  void declare(Options& options) override {
    options.value("-i,--input", kFileValue, "the recording to read; - is standard input", input_);
    options.flag("-F,--freq", "show how often each event was sampled", listing_.frequency);
    options.flag("-v,--verbose", "show all of each event's attributes", listing_.verbose);
    options.flag("-g,--group", "show the events in their groups", listing_.groups);
    options.flag("--trace-fields", "show the fields of tracepoints", listing_.trace_fields);
    declare_force(options);
  }

  int run(const Arguments& /*operands*/, Context& context) override {
    if (listing_.groups && (listing_.frequency || listing_.verbose))
      fail_usage("--group goes with neither -F nor -v");
    const auto reader = output::open_recording_or_bundle(
        input_.empty() ? default_input(context) : input_, nullptr, context.diagnostics);
    context.out.put(listing_.of(reader->metadata()));
    return 0;
  }

 private:
  std::string input_;
  EventListing listing_;
};

}  // namespace

const CommandInfo kEvlistCommand = {
    .name = "evlist",
    .summary = "Show the events of a recording",
    .examples = "kvmprof evlist\nkvmprof evlist -v -i perf.data.kvm",
    .paged = true,
    .make = make_command<EvlistCommand>,
};

}  // namespace kvmprof::cli
