#include "browser/script_menu.h"

#include <array>

#include "kvmprof/base/text.h"

namespace kvmprof::tui {
namespace {

using Detail = ScriptRequest::Detail;

constexpr std::array<std::pair<Detail, std::string_view>, 3> kDetails = {{
    {Detail::Plain, ""},
    {Detail::Instructions, " with instructions"},
    {Detail::SourceLines, " with source lines"},
}};

void add_each_detail(std::vector<MenuEntry>& entries, std::string_view label, Terminal& terminal,
                     const ScriptSource& recording, ScriptRequest request) {
  for (const auto& [detail, suffix] : kDetails) {
    request.detail = detail;
    entries.push_back({fmt::format("{}{}", label, suffix), [&terminal, &recording, request] {
                         show_script(terminal, recording, request);
                       }});
  }
}

void open_sample(Terminal& terminal, const ScriptSource& recording,
                 const analysis::SampleMark& sample) {
  std::vector<MenuEntry> entries;
  add_each_detail(entries, fmt::format("Show thread {}", sample.tid), terminal, recording,
                  {.moment = sample.time, .tid = sample.tid});
  if (sample.cpu >= 0) {
    add_each_detail(entries, fmt::format("Show CPU {}", sample.cpu), terminal, recording,
                    {.moment = sample.time, .cpu = sample.cpu});
  }
  run_menu(terminal, "Around " + time_text(sample.time), entries);
}

// Comes back to the list after each, since one sample seldom answers the question.
void list_samples(Terminal& terminal, const ScriptSource& recording, const analysis::Row& row) {
  std::vector<std::string> labels;
  labels.reserve(row.samples().size());
  for (const analysis::SampleMark& sample : row.samples()) {
    labels.push_back(fmt::format("{}  tid {}", time_text(sample.time), sample.tid));
    if (sample.cpu >= 0) labels.back() += fmt::format("  cpu {}", sample.cpu);
  }
  std::optional<size_t> choice = 0;
  while ((choice = choose_from_menu(terminal, "Samples", labels, *choice)))
    open_sample(terminal, recording, row.samples()[*choice]);
}

}  // namespace

std::vector<MenuEntry> script_entries(Terminal& terminal, const ScriptSource& recording,
                                      const Subject& subject, uint64_t time_quantum) {
  const analysis::Row& row = *subject.row;
  std::vector<MenuEntry> entries;
  if (!row.samples().empty()) {
    entries.push_back({"List " + count_of(row.samples().size(), "sample"),
                       [&] { list_samples(terminal, recording, row); }});
  }
  if (analysis::has(subject.keys, analysis::dimensions::kTime)) {
    const uint64_t start = (*row.key)[analysis::dimensions::kTime];
    const perfdata::TimeSpan slice{start, start + std::min(time_quantum - 1, UINT64_MAX - start)};
    add_each_detail(entries, "Show the time slice at " + time_text(start), terminal, recording,
                    {.slice = slice});
  } else {
    entries.push_back({"Show all samples", [&] { show_script(terminal, recording, {}); }});
  }
  return entries;
}

}  // namespace kvmprof::tui
