#include <linux/perf_event.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/archive/bundle.h"
#include "kvmprof/output/header/header_printer.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"

#include "commands.h"
#include "options/reading/default_input.h"
#include "options/reading/reading_options.h"

namespace kvmprof::cli {
namespace {

class EvlistCommand : public Command {
 public:
  void declare(Options& options) override {
    options.value("-i,--input", kFileValue, "the recording to read; - is standard input", input_);
    options.flag("-F,--freq", "show how often each event was sampled", frequency_);
    options.flag("-v,--verbose", "show all of each event's attributes", verbose_);
    options.flag("-g,--group", "show the events in their groups", groups_);
    options.flag("--trace-fields", "show the fields of tracepoints", trace_fields_);
    declare_force(options);
  }

  int run(const Arguments& /*operands*/, Context& context) override {
    if (groups_ && (frequency_ || verbose_)) fail_usage("--group goes with neither -F nor -v");
    const auto reader = output::open_recording_or_bundle(
        input_.empty() ? default_input(context) : input_, nullptr, context.diagnostics);
    const perfdata::Metadata& metadata = reader->metadata();
    const perfdata::TracepointFormats formats(trace_fields_ ? Bytes(metadata.tracing_data)
                                                            : Bytes());
    for (size_t index = 0; index < metadata.events.size(); ++index) {
      const perfdata::Event& event = metadata.events[index];
      if (!groups_) {
        context.out.print("{}\n", printable(describe(event, formats)));
      } else if (event.group_size > 1) {
        context.out.print("{}\n", output::describe_group(metadata, index));
      } else if (event.leader == index) {
        context.out.print("{}\n", printable(event.name));
      }
    }
    return 0;
  }

 private:
  std::string describe(const perfdata::Event& event,
                       const perfdata::TracepointFormats& formats) const {
    const perfdata::Attr& attr = event.attr;
    std::vector<std::string> details;
    if (verbose_) {
      details.push_back(output::describe_attr(attr, ": "));
    } else if (frequency_) {
      details.push_back(fmt::format("sample_{}={}",
                                    attr.has(perfdata::AttrFlag::Frequency) ? "freq" : "period",
                                    attr.period_or_frequency));
    }
    if (trace_fields_) {
      details.push_back(attr.type == PERF_TYPE_TRACEPOINT
                            ? "trace_fields: " + join(formats.field_names(attr), ",")
                            : "(not a tracepoint)");
    }
    return details.empty() ? event.name : event.name + ": " + join(details, ", ");
  }

  std::string input_;
  bool frequency_ = false;
  bool verbose_ = false;
  bool groups_ = false;
  bool trace_fields_ = false;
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
