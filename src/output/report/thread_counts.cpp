#include "kvmprof/output/report/thread_counts.h"

#include <algorithm>
#include <functional>
#include <string>

#include "kvmprof/base/text.h"

namespace kvmprof::output {

void ThreadCounts::on_verbatim(const resolve::ResolvedVerbatim& verbatim) {
  const perfdata::Metadata& metadata = source_.metadata();
  ByteReader body(verbatim.record.body, metadata.order);
  const Thread thread{body.i32(), body.i32()};
  perfdata::Sample reading;
  reading.counters = body.take(body.remaining());
  perfdata::CounterCursor cursor(reading, metadata.events[verbatim.record.event].attr);
  while (const auto counter = cursor.next()) {
    const size_t event = source_.event_with_id(counter->id).value_or(verbatim.record.event);
    if (std::ranges::find(events_, event) == events_.end()) events_.push_back(event);
    if (!counts_.contains(thread)) threads_.push_back(thread);
    counts_[thread][event] += counter->value;
  }
}

uint64_t ThreadCounts::count(Thread thread, size_t event) const {
  const auto& by_event = counts_.at(thread);
  const auto found = by_event.find(event);
  return found == by_event.end() ? 0 : found->second;
}

void ThreadCounts::print(Layout layout, Output& out) const {
  using Cells = std::vector<std::string>;
  const auto name = [&](size_t event) { return printable(source_.metadata().events[event].name); };
  const auto for_each_row = [&](const std::function<void(const Cells&)>& visit) {
    for (const Thread& thread : threads_) {
      Cells cells = {std::to_string(thread.first), std::to_string(thread.second)};
      for (const size_t event : events_) {
        std::string figure = std::to_string(count(thread, event));
        if (layout == Layout::RowPerCount) {
          visit({cells[0], cells[1], name(event), fmt::format("{:x}", event), figure});
        } else {
          cells.push_back(std::move(figure));
        }
      }
      if (layout == Layout::RowPerThread) visit(cells);
    }
  };

  Cells headings = {"PID", "TID"};
  if (layout == Layout::RowPerCount) {
    headings.insert(headings.end(), {"Name", "Raw", "Count"});
  } else {
    std::ranges::transform(events_, std::back_inserter(headings), name);
  }
  std::vector<size_t> widths(headings.size());
  const auto measure = [&](const Cells& cells) {
    for (size_t at = 0; at < cells.size(); ++at)
      widths[at] = std::max(widths[at], cells[at].size());
  };
  measure(headings);
  for_each_row(measure);

  const auto print_row = [&](std::string_view start, const Cells& cells) {
    for (size_t at = 0; at < cells.size(); ++at) {
      out.put(at == 0 ? start : "  ");
      out.right(cells[at], widths[at]);
    }
    out.put('\n');
    out.flush_if_full();
  };
  print_row("# ", headings);
  for_each_row([&](const Cells& cells) { print_row("  ", cells); });
}

}  // namespace kvmprof::output
