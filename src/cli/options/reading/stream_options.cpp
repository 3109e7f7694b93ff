#include "options/reading/stream_options.h"

#include <unistd.h>

#include "kvmprof/output/dump/raw_dump.h"
#include "kvmprof/output/header/header_printer.h"

namespace kvmprof::cli {

void DumpOptions::declare(Options& options) {
  options.flag("-D,--dump-raw-trace", "print each record's place, bytes and meaning", wanted);
  options.yield_abbreviations();
}

void DumpOptions::prepare(ReadingOptions& reading, const Context& context) const {
  if (!wanted) return;
  reading.records.wants_verbatim = output::RawDump::wants;
  reading.records.keeps_file_order |= keeps_file_order;
  if (isatty(context.out.fd())) reading.resolver.on_progress = nullptr;  // the records show it
}

void count_records(resolve::SampleResolver& resolver, bool skips_empty, Output& out) {
  std::vector<uint64_t> counts(resolver.metadata().events.size());
  resolve::SampleVisitor counter([&](const auto& sample) { ++counts[sample.event]; });
  resolver.run(counter);
  output::print_record_counts(resolver.source().statistics(), resolver.metadata(), counts,
                              skips_empty, out);
}

void DumpOptions::print_with_counts(resolve::SampleResolver& resolver, Output& out) const {
  output::RawDump dump(resolver.store(), output::RawDump::Wording::Report, keeps_file_order, out);
  resolver.set_onlooker(dump);
  count_records(resolver, true, out);
}

void declare_event_switch(Options& options, resolve::EventSwitchSettings& settings) {
  options.value("--switch-on", "EVENT", "count samples only after one of this event", settings.on);
  options.yield_abbreviations();
  options.value("--switch-off", "EVENT", "stop counting samples at one of this event",
                settings.off);
  options.yield_abbreviations();
  options.flag("--show-on-off-events", "count the samples that switch, too", settings.shows_both);
  options.yield_abbreviations();
}

}  // namespace kvmprof::cli
