#include "event_listing.h"

#include <linux/perf_event.h>

#include "kvmprof/base/text.h"
#include "kvmprof/output/header/header_printer.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"

namespace kvmprof::cli {
namespace {

std::string describe_listed(const perfdata::Event& event, const EventListing& listing,
                            const perfdata::TracepointFormats& formats) {
  const perfdata::Attr& attr = event.attr;
  std::vector<std::string> details;
  if (listing.verbose) {
    details.push_back(output::describe_attr(attr, ": "));
  } else if (listing.frequency) {
    details.push_back(fmt::format("sample_{}={}",
                                  attr.has(perfdata::AttrFlag::Frequency) ? "freq" : "period",
                                  attr.period_or_frequency));
  }
  if (listing.trace_fields) {
    details.push_back(attr.type == PERF_TYPE_TRACEPOINT
                          ? "trace_fields: " + join(formats.field_names(attr), ",")
                          : "(not a tracepoint)");
  }
  return details.empty() ? event.name : event.name + ": " + join(details, ", ");
}

}  // namespace

std::string EventListing::of(const perfdata::Metadata& metadata) const {
  const perfdata::TracepointFormats formats(trace_fields ? Bytes(metadata.tracing_data) : Bytes());
  std::string lines;
  for (size_t index = 0; index < metadata.events.size(); ++index) {
    const perfdata::Event& event = metadata.events[index];
    if (!groups) {
      lines += printable(describe_listed(event, *this, formats)) + '\n';
    } else if (event.group_size > 1) {
      lines += output::describe_group(metadata, index) + '\n';
    } else if (event.leader == index) {
      lines += printable(event.name) + '\n';
    }
  }
  return lines;
}

}  // namespace kvmprof::cli
