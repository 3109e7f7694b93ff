#include "kvmprof/output/script/script_printer.h"

#include <linux/perf_event.h>
#include <sys/mman.h>

#include <algorithm>
#include <map>

#include "kvmprof/base/overloaded.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"
#include "kvmprof/resolve/guest_state.h"
#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/store/dso.h"

#include "script/frame_text.h"

namespace kvmprof::output {
namespace {

// As printf's "%#x", which leaves zero bare.
std::string prefixed_hex(uint64_t value) { return value == 0 ? "0" : fmt::format("{:#x}", value); }

// The lines of `perf script --show-...-events`, from after "PERF_RECORD_".
void print_record(const perfdata::MmapRecord& map, TextBuffer& out) {
  out.print("MMAP{} {}/{}: [{}({}) @ {}", map.is_mmap2 ? "2" : "", map.pid, map.tid,
            prefixed_hex(map.start), prefixed_hex(map.size), prefixed_hex(map.file_offset));
  if (!map.is_mmap2) return out.print("]: {} {}", map.executable ? 'x' : 'r', printable(map.path));
  if (map.build_id.empty()) {
    out.print(" {:02x}:{:02x} {} {}", map.inode.major, map.inode.minor, map.inode.number,
              map.inode.generation);
  } else {
    out.print(" <{}>", map.build_id.hex());
  }
  const auto right = [&](uint32_t bit, char letter) { return map.protection & bit ? letter : '-'; };
  out.print("]: {}{}{}{} {}", right(PROT_READ, 'r'), right(PROT_WRITE, 'w'), right(PROT_EXEC, 'x'),
            map.flags & MAP_SHARED ? 's' : 'p', printable(map.path));
}

void print_record(const perfdata::CommRecord& comm, TextBuffer& out) {
  out.print("COMM{}: {}:{}/{}", comm.exec ? " exec" : "", printable(comm.name), comm.pid, comm.tid);
}

void print_record(const perfdata::TaskRecord& task, TextBuffer& out) {
  out.print("{}({}:{}):({}:{})", task.exit ? "EXIT" : "FORK", task.pid, task.tid, task.parent_pid,
            task.parent_tid);
}

void print_record(const perfdata::LostRecord& lost, TextBuffer& out) {
  out.print("LOST lost {}", lost.count);
}

void print_record(const perfdata::SwitchRecord& change, TextBuffer& out) {
  out.print("SWITCH{} {:11}", change.cpu_wide ? "_CPU_WIDE" : "",
            !change.out        ? "IN"
            : change.preempted ? "OUT preempt"
                               : "OUT");
  if (!change.cpu_wide) return;
  out.print("  {} pid/tid: {:5}/{:<5}", change.out ? "next" : "prev", change.other_pid,
            change.other_tid);
}

void print_record(const perfdata::KsymbolRecord& symbol, TextBuffer& out) {
  out.print("KSYMBOL addr {:x} len {} type {} flags {:#x} name {}", symbol.start, symbol.size,
            symbol.kind, symbol.removed ? 1 : 0, printable(symbol.name));
}

// What the field "misc" shows after the mode.
std::string_view misc_letters(const perfdata::Sideband& record) {
  return std::visit(
      Overloaded{[](const perfdata::MmapRecord& map) { return map.executable ? "" : "M"; },
                 [](const perfdata::CommRecord& comm) { return comm.exec ? "E" : ""; },
                 [](const perfdata::SwitchRecord& change) {
                   return !change.out ? "" : change.preempted ? "Sp" : "S";
                 },
                 [](const auto&) { return ""; }},
      record.what);
}

// How the lines of one event look.
struct EventFormat {
  Fields fields;
  std::string label;  // with its padding and colon
  bool stacks = false;
  FrameText* frames = nullptr;
};

class ScriptPrinter : public resolve::SampleSink {
 public:
  ScriptPrinter(resolve::SymbolStore& store, analysis::Filter& filter,
                const ScriptSettings& settings, TextBuffer& out, analysis::NameCoverage& printed,
                std::function<void()> after_item)
      : store_(store),
        filter_(filter),
        settings_(settings),
        tracepoints_(store.metadata().tracing_data,
                     [this](uint64_t address) { return kernel_function_at(address); }),
        out_(out),
        printed_(printed),
        after_item_(std::move(after_item)) {
    const std::vector<perfdata::Event>& events = store.metadata().events;
    size_t label_width = 0;
    for (const perfdata::Event& event : events)
      label_width = std::max(label_width, event.name.size());
    for (const Fields fields : settings.fields.fields_for(store.metadata())) {
      const perfdata::Event& event = events[formats_.size()];
      formats_.push_back(
          {.fields = fields,
           .label = fmt::format("{:>{}}: ", printable(event.name), label_width),
           .stacks = settings.stacks && fields.has(Field::Ip) &&
                     event.attr.samples(PERF_SAMPLE_CALLCHAIN),
           .frames = &frame_texts_.try_emplace(fields, fields, store).first->second});
    }
  }

  void on_sample(const resolve::ResolvedSample& sample) override {
    const EventFormat& format = formats_[sample.event];
    const Fields fields = format.fields;
    if (fields.empty() || !filter_.selects(sample)) return;
    printed_.add(sample.frame, sample.task.vm);
    print_start(format, sample.fields, sample.task, sample.fields.mode);
    if (fields.has(Field::Period)) {
      out_.decimal(sample.period, 10);
      out_.put(' ');
    }
    if (fields.has(Field::Event)) out_.put(format.label);
    if (fields.has(Field::Trace) && !sample.fields.raw.empty()) {
      host_kernel_ = sample.host_kernel;
      tracepoints_.print(store_.metadata().events[sample.event].attr, sample.fields, out_);
    }
    if (fields.has(Field::Addr)) out_.hex(sample.fields.address, 16);
    if (fields.has(Field::Weight)) out_.decimal(sample.fields.weight, 16);
    if (fields.has(Field::Ip)) print_code(format, sample);
    if (fields.has(Field::Insnlen) || fields.has(Field::Insn) || fields.has(Field::Disasm)) {
      out_.put(format.frames->instruction(sample.frame));
    }
    out_.put('\n');
    after_item_();
  }

  std::optional<resolve::Focus> focus() override { return filter_.focus(); }

  void on_sideband(const perfdata::Record& record, const perfdata::Sideband& decoded,
                   Name comm) override {
    const bool wanted = std::visit(
        Overloaded{[&](const perfdata::MmapRecord&) { return settings_.mmap_events; },
                   [&](const perfdata::CommRecord&) { return settings_.task_events; },
                   [&](const perfdata::TaskRecord&) { return settings_.task_events; },
                   [&](const perfdata::SwitchRecord&) { return settings_.switch_events; },
                   [&](const perfdata::LostRecord& lost) {
                     return settings_.lost_events && !lost.only_samples;
                   },
                   [](const perfdata::KsymbolRecord&) { return false; }},
        decoded.what);
    if (!wanted || !filter_.in_scope(decoded.id)) return;
    print_start(formats_[record.event], decoded.id, {.comm = comm}, record.mode(),
                misc_letters(decoded));
    out_.put("PERF_RECORD_");
    std::visit([&](const auto& what) { print_record(what, out_); }, decoded.what);
    out_.put('\n');
    after_item_();
  }

 private:
  std::optional<perfdata::KernelFunction> kernel_function_at(uint64_t address) const {
    const resolve::Mapping* const mapping = host_kernel_ ? host_kernel_->find(address) : nullptr;
    const auto hit =
        mapping ? mapping->dso->symbol_at(mapping->dso_offset_of(address)) : std::nullopt;
    if (!hit) return std::nullopt;
    return perfdata::KernelFunction{hit->symbol->name(), address - hit->offset};
  }

  void print_start(const EventFormat& format, const perfdata::SampleId& id,
                   const resolve::Task& task, perfdata::CpuMode mode,
                   std::string_view more_misc = {}) {
    const Fields fields = format.fields;
    if (fields.has(Field::Owner)) {
      out_.right(resolve::machine_label(task.owner), 12);
      out_.put(' ');
    }
    if (fields.has(Field::Side)) out_.print("{:>11} ", name_of(task.side));
    if (fields.has(Field::Vm)) {
      out_.right(resolve::machine_label(task.vm), 12);
      out_.put(' ');
    }
    if (fields.has(Field::Vcpu)) print_if_known(task.vcpu, 3);
    if (fields.has(Field::Comm)) {
      out_.right(*task.comm, format.stacks ? 0 : 16);
      out_.put(' ');
    }
    print_thread(fields, id);
    if (fields.has(Field::GuestPid)) print_if_known(task.guest_pid, 5);
    if (fields.has(Field::GuestTid)) print_if_known(task.guest_tid, 5);
    if (fields.has(Field::GuestCgroup)) {
      out_.right(task.guest_cgroup ? std::string_view(*task.guest_cgroup) : "-", 12);
      out_.put(' ');
    }
    if (fields.has(Field::GuestState)) {
      out_.put(resolve::guest_state_name(task.guest_state));
      out_.put(' ');
    }
    if (fields.has(Field::Cpu)) {
      out_.put('[');
      id.cpu < 0 ? out_.print("{:03}", id.cpu)
                 : out_.decimal(static_cast<uint64_t>(id.cpu), 3, '0');
      out_.put("] ");
    }
    if (fields.has(Field::Misc)) {
      const std::string_view letter =
          trim(std::string_view(" KUHGg").substr(static_cast<size_t>(mode), 1));
      out_.put(letter);
      out_.left(more_misc, 6 - letter.size());
    }
    if (fields.has(Field::Time)) {
      analysis::print_time(id.time, settings_.nanoseconds, out_, 5);
      out_.put(": ");
    }
  }

  void print_if_known(int32_t number, size_t width) {
    number < 0 ? out_.right("-", width) : out_.signed_decimal(number, width);
    out_.put(' ');
  }

  void print_thread(Fields fields, const perfdata::SampleId& id) {
    if (fields.has(Field::Pid) && fields.has(Field::Tid)) {
      out_.print("{:5}/{:<5} ", id.pid, id.tid);
    } else if (fields.has(Field::Pid) || fields.has(Field::Tid)) {
      out_.signed_decimal(fields.has(Field::Pid) ? id.pid : id.tid, 5);
      out_.put(' ');
    }
  }

  void print_code(const EventFormat& format, const resolve::ResolvedSample& sample) {
    if (format.stacks) {
      out_.put('\n');
      store_.stacks().for_each_frame(sample.stack, [&](resolve::FrameId frame) {
        out_.put(format.frames->stack_line(frame));
      });
    } else {
      out_.put(' ');
      out_.hex(sample.fields.ip, 16);
      format.frames->put_description(sample.frame, out_);
    }
  }

  resolve::SymbolStore& store_;
  analysis::Filter& filter_;
  const ScriptSettings& settings_;
  perfdata::TracepointFormats tracepoints_;
  TextBuffer& out_;
  analysis::NameCoverage& printed_;
  std::function<void()> after_item_;
  std::map<Fields, FrameText> frame_texts_;
  std::vector<EventFormat> formats_;
  const resolve::AddressSpace* host_kernel_ = nullptr;  // of the sample being printed
};

}  // namespace

bool ScriptSettings::shows_symbols(const perfdata::Metadata& metadata) const {
  return std::ranges::any_of(fields.fields_for(metadata), [](Fields shown) {
    return shown.has(Field::Ip) && shown.has(Field::Sym);
  });
}

std::unique_ptr<resolve::SampleSink> make_script_printer(
    resolve::SymbolStore& store, analysis::Filter& filter, const ScriptSettings& settings,
    TextBuffer& out, analysis::NameCoverage& printed, std::function<void()> after_item) {
  return std::make_unique<ScriptPrinter>(store, filter, settings, out, printed,
                                         std::move(after_item));
}

}  // namespace kvmprof::output
