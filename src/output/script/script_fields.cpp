#include "kvmprof/output/script/script_fields.h"

#include <linux/perf_event.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/resolve/trace_detail.h"

namespace kvmprof::output {
namespace {

struct FieldInfo {
  Field field;
  std::string_view name;
  uint64_t needs = 0;  // any of these PERF_SAMPLE_ bits
};

constexpr auto kFields = std::to_array<FieldInfo>({
    {Field::Owner, "owner"},
    {Field::Side, "side"},
    {Field::Vm, "vm"},
    {Field::MachinePid, "machine_pid"},
    {Field::Vcpu, "vcpu"},
    {Field::Comm, "comm"},
    {Field::Pid, "pid", PERF_SAMPLE_TID},
    {Field::Tid, "tid", PERF_SAMPLE_TID},
    {Field::GuestPid, "guest_pid"},
    {Field::GuestTid, "guest_tid"},
    {Field::GuestCgroup, "guest_cgroup"},
    {Field::GuestState, "guest_state"},
    {Field::Cgroup, "cgroup", PERF_SAMPLE_CGROUP},
    {Field::Cpu, "cpu", PERF_SAMPLE_CPU},
    {Field::Misc, "misc"},
    {Field::Tod, "tod", PERF_SAMPLE_TIME},
    {Field::Time, "time", PERF_SAMPLE_TIME},
    {Field::Period, "period"},
    {Field::Event, "event"},
    {Field::Trace, "trace"},
    {Field::Addr, "addr", PERF_SAMPLE_ADDR},
    {Field::Addrsym, "addrsym", PERF_SAMPLE_ADDR},
    {Field::Weight, "weight", PERF_SAMPLE_WEIGHT | PERF_SAMPLE_WEIGHT_STRUCT},
    {Field::DataSrc, "data_src", PERF_SAMPLE_DATA_SRC},
    {Field::InsLat, "ins_lat", PERF_SAMPLE_WEIGHT_STRUCT},
    {Field::RetireLat, "retire_lat", PERF_SAMPLE_WEIGHT_STRUCT},
    {Field::Iregs, "iregs", PERF_SAMPLE_REGS_INTR},
    {Field::Uregs, "uregs", PERF_SAMPLE_REGS_USER},
    // As in perf, these print nothing for a sample without branches.
    {Field::Brstack, "brstack"},
    {Field::Brstacksym, "brstacksym"},
    {Field::Brstackoff, "brstackoff"},
    {Field::Brstackinsn, "brstackinsn"},
    {Field::Brstackinsnlen, "brstackinsnlen"},
    {Field::Brstackdisasm, "brstackdisasm"},
    {Field::PhysAddr, "phys_addr", PERF_SAMPLE_PHYS_ADDR},
    {Field::DataPageSize, "data_page_size", PERF_SAMPLE_DATA_PAGE_SIZE},
    {Field::CodePageSize, "code_page_size", PERF_SAMPLE_CODE_PAGE_SIZE},
    {Field::Ip, "ip", PERF_SAMPLE_IP},
    {Field::Sym, "sym"},
    {Field::Symoff, "symoff"},
    {Field::Dso, "dso"},
    {Field::Srcline, "srcline"},
    {Field::Srccode, "srccode", PERF_SAMPLE_IP},
    {Field::BpfOutput, "bpf-output"},
    {Field::Metric, "metric", PERF_SAMPLE_READ},
    {Field::Insnlen, "insnlen", PERF_SAMPLE_IP},
    {Field::Insn, "insn", PERF_SAMPLE_IP},
    {Field::Disasm, "disasm", PERF_SAMPLE_IP},
    {Field::Flags, "flags"},
    {Field::Callindent, "callindent"},
    {Field::Ipc, "ipc"},
    {Field::Synth, "synth"},
});

std::string_view kind_of(const perfdata::Attr& attr) {
  if (attr.type == PERF_TYPE_HARDWARE || attr.type == PERF_TYPE_HW_CACHE) return "hw";
  if (attr.type == PERF_TYPE_SOFTWARE) return "sw";
  if (attr.type == PERF_TYPE_TRACEPOINT) return "trace";
  if (attr.type == resolve::kSynthesizedType) return "synth";
  return attr.type == PERF_TYPE_BREAKPOINT ? "break" : "raw";
}

Fields default_fields(const perfdata::Attr& attr) {
  using enum Field;
  Fields fields = {Comm, Tid, Cpu, Time, Event};
  const bool is_tracepoint = attr.type == PERF_TYPE_TRACEPOINT;
  fields.set(is_tracepoint ? Trace : Period, true);
  for (const Field field : {Ip, Sym, Symoff, Dso}) {
    fields.set(field, !is_tracepoint || attr.samples(PERF_SAMPLE_CALLCHAIN));
  }
  for (const Field field : {Addr, Weight}) fields.set(field, kind_of(attr) == "raw");
  if (kind_of(attr) == "synth") {
    fields.set(Synth, true);
    fields.set(Period, false);
  }
  return fields;
}

bool is_dummy(const perfdata::Attr& attr) {
  return attr.type == PERF_TYPE_SOFTWARE && attr.config == PERF_COUNT_SW_DUMMY;
}

// Between two branches of chosen kinds, the code may have gone anywhere.
void require_all_branches(const perfdata::Metadata& metadata) {
  const auto has_all = [](const perfdata::Event& event) {
    return event.attr.samples(PERF_SAMPLE_BRANCH_STACK) &&
           (event.attr.branch_sample_type & PERF_SAMPLE_BRANCH_ANY) != 0;
  };
  if (std::ranges::none_of(metadata.events, has_all)) {
    fail(
        "the instructions between branches need branches of every kind, which this recording "
        "lacks; record with -b");
  }
}

}  // namespace

ChoiceNames FieldChoice::names() { return choice_names(kFields); }

void FieldChoice::parse(std::string_view text) {
  if (text.find(':') == std::string_view::npos) {
    for (Choice& choice : choices_) apply(text, choice);
    return;
  }
  const std::string_view kind = take_until(text, ':');
  const auto* const found = std::ranges::find(kKinds, kind);
  if (found == kKinds.end()) refuse_choice(kind, {kKinds.begin(), kKinds.end()});
  apply(text, choices_[static_cast<size_t>(found - kKinds.begin())]);
}

void FieldChoice::apply(std::string_view list, Choice& choice) {
  const std::vector<std::string_view> items = split(list, ',');
  const auto is_change = [](std::string_view item) { return item[0] == '+' || item[0] == '-'; };
  if (std::ranges::none_of(items, is_change)) {
    choice = {.replaces_defaults = true};
  } else if (!std::ranges::all_of(items, is_change)) {
    fail_usage("either every field has a + or a -, or none");
  }
  for (const std::string_view item : items) {
    const Field field = choose(kFields, item.substr(is_change(item) ? 1 : 0)).field;
    choice.added.set(field, item[0] != '-');
    choice.removed.set(field, item[0] == '-');
  }
}

bool FieldChoice::asks_for(Field field) const {
  return std::ranges::any_of(choices_,
                             [&](const Choice& choice) { return choice.added.has(field); });
}

ChoiceNames FieldChoice::withheld(const perfdata::Metadata& metadata) const {
  using enum Field;
  constexpr Fields kOfRawEvents = {DataSrc, InsLat, PhysAddr, DataPageSize, CodePageSize};
  const auto is_chosen = [](const Choice& choice) {
    return choice.replaces_defaults || !choice.added.empty() || !choice.removed.empty();
  };
  ChoiceNames names;
  if (std::ranges::any_of(choices_, is_chosen)) return names;
  for (const FieldInfo& info : kFields) {
    const auto has_it = [&](const perfdata::Event& event) {
      return kind_of(event.attr) == "raw" && event.attr.samples(info.needs);
    };
    if (kOfRawEvents.has(info.field) && std::ranges::any_of(metadata.events, has_it))
      names.push_back(info.name);
  }
  return names;
}

std::vector<Fields> FieldChoice::fields_for(const perfdata::Metadata& metadata) const {
  if (asks_for(Field::Brstackinsn) || asks_for(Field::Brstackinsnlen) ||
      asks_for(Field::Brstackdisasm))
    require_all_branches(metadata);
  std::vector<Fields> by_event;
  // Then fields are chosen for the trace's samples, whatever the recorded events have.
  const bool decodes_trace = std::ranges::any_of(metadata.events, &perfdata::Event::is_from_trace);
  for (const perfdata::Event& event : metadata.events) {
    const Choice& choice = choices_[static_cast<size_t>(
        std::ranges::find(kKinds, kind_of(event.attr)) - kKinds.begin())];
    Fields fields = choice.replaces_defaults ? Fields() : default_fields(event.attr);
    // As in perf, any choice of fields but +flags drops a branch's target, unless it names addr.
    const bool is_plain = !choice.replaces_defaults && choice.removed.empty() &&
                          (choice.added.empty() || choice.added == Fields{Field::Flags});
    if (event.is_from_trace && event.attr.samples(PERF_SAMPLE_ADDR) && is_plain)
      fields.set(Field::Addr, true);
    for (const auto& [field, name, needs] : kFields) {
      const bool recorded =
          needs == 0 || event.attr.samples(needs) || (event.is_from_trace && field == Field::Addr);
      if (choice.added.has(field) && !recorded && !is_dummy(event.attr) && !decodes_trace) {
        fail("cannot print the field '{}': the samples of {} do not have it", name, event.name);
      }
      fields.set(field, recorded && !choice.removed.has(field) &&
                            (fields.has(field) || choice.added.has(field)));
    }
    by_event.push_back(fields);
  }
  return by_event;
}

}  // namespace kvmprof::output
