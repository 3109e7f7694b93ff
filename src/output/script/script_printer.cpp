#include "kvmprof/output/script/script_printer.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <map>

#include "kvmprof/base/overloaded.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/format/perf_names.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"
#include "kvmprof/resolve/guest_state.h"
#include "kvmprof/resolve/kernel_function.h"

#include "dump/record_text.h"
#include "script/bpf_output.h"
#include "script/detail_text.h"
#include "script/frame_text.h"
#include "script/group_metrics.h"
#include "script/script_clock.h"
#include "script/source_code_lines.h"
#include "script/trace_text.h"

namespace kvmprof::output {
namespace {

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
                     [this](uint64_t address) {
                       return resolve::kernel_function_at(host_kernel_, address);
                     }),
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
           .frames = &frame_texts_
                          .try_emplace(fields, fields, store,
                                       settings.kernel_paths ? &kernel_paths_ : nullptr,
                                       settings.stop_symbols)
                          .first->second});
    }
  }

  void expect(std::span<const resolve::FrameId> frames) override {
    for (const resolve::FrameId frame : frames) printed_.prefetch(frame);
    const EventFormat& usual = formats_.front();
    usual.stacks ? usual.frames->prefetch_lines(frames) : store_.symbolizer().prefetch(frames);
  }

  void on_sample(const resolve::ResolvedSample& sample) override {
    const EventFormat& format = formats_[sample.event];
    const Fields fields = format.fields;
    if (!settings_.graph_functions.empty() && !trace_text_.is_in_graph(sample)) return;
    if (fields.empty() || !filter_.selects(sample)) return;
    printed_.add(sample.frame, sample.task.vm);
    print_start(format, sample.fields, sample.task, sample.fields.mode);
    if (fields.has(Field::Period)) {
      out_.decimal(sample.period, 10);
      out_.put(' ');
    }
    if (fields.has(Field::Event)) out_.put(format.label);
    if (fields.has(Field::Flags)) trace_text_.put_flags(sample);
    if (sample.trace && sample.trace->is_branch) {
      trace_text_.put_branch(sample, fields, *format.frames);
      return end_sample(sample, fields);
    }
    print_payload(fields, sample);
    const bool has_details = fields.has_any(DetailText::kOwnFields);
    if (has_details) details_.put_before_code(fields, sample.fields);
    if (fields.has(Field::Cgroup))
      out_.print(" {}", sample.task.cgroup ? std::string_view(*sample.task.cgroup) : "unknown");
    if (fields.has(Field::Ip)) print_code(format, sample);
    if (has_details) details_.put_after_code(fields, sample);
    if (fields.has(Field::BpfOutput) && is_bpf_output(store_.metadata().events[sample.event]))
      print_bpf_output(sample.fields.raw, out_);
    trace_text_.put_instruction(sample, fields, *format.frames);
    if (has_details) details_.put_at_end(fields, sample);
    if (sample.trace && fields.has(Field::Ipc)) trace_text_.put_speed(*sample.trace);
    end_sample(sample, fields);
  }

  void on_trace_error(const resolve::TraceError& error) override {
    if (!filter_.in_scope(error.id)) return;
    trace_text_.put_error(error);
    after_item_();
  }

  std::optional<resolve::Focus> focus() override { return filter_.focus(); }

  void on_sideband(const perfdata::Record& record, const perfdata::Sideband& decoded,
                   Name comm) override {
    if (settings_.kernel_paths) learn_module_path(decoded);
    const bool wanted = std::visit(
        Overloaded{[&](const perfdata::MmapRecord&) { return settings_.mmap_events; },
                   [&](const perfdata::CommRecord&) { return settings_.task_events; },
                   [&](const perfdata::TaskRecord&) { return settings_.task_events; },
                   [&](const perfdata::SwitchRecord&) { return settings_.switch_events; },
                   [&](const perfdata::LostRecord& lost) {
                     return settings_.lost_events && !lost.only_samples;
                   },
                   [&](const perfdata::CgroupRecord&) { return settings_.cgroup_events; },
                   [&](const perfdata::NamespacesRecord&) { return settings_.namespace_events; },
                   [&](const perfdata::KsymbolRecord&) {
                     return settings_.bpf_events || settings_.text_poke_events;
                   }},
        decoded.what);
    if (!wanted || !filter_.in_scope(decoded.id)) return;
    print_start(formats_[record.event], decoded.id, {.comm = comm}, record.mode(),
                misc_letters(decoded));
    out_.put("PERF_RECORD_");
    print_sideband(decoded, out_);
    out_.put('\n');
    after_item_();
  }

  void on_verbatim(const resolve::ResolvedVerbatim& verbatim) override {
    const perfdata::Record& record = verbatim.record;
    if (!settings_.shows_verbatim(record.type)) return;
    if (record.type == perfdata::RecordType::FinishedRound) {
      out_.put("PERF_RECORD_FINISHED_ROUND\n");
    } else if (filter_.in_scope(verbatim.id)) {
      print_start(formats_[record.event], verbatim.id, {.comm = verbatim.comm}, record.mode());
      out_.put("PERF_RECORD_");
      if (!print_kernel_notice(verbatim, store_.metadata().order, out_))
        out_.print("{}: damaged", perfdata::record_type_name(record.type));
      out_.put('\n');
    }
    after_item_();
  }

 private:
  void end_sample(const resolve::ResolvedSample& sample, Fields fields) {
    out_.put('\n');
    if (fields.has(Field::Srccode)) source_code_.print(sample, out_);
    if (fields.has(Field::Metric)) print_metrics(formats_[sample.event], sample);
    if (settings_.after_sample) settings_.after_sample(sample.event, out_);
    after_item_();
  }

  void print_metrics(const EventFormat& format, const resolve::ResolvedSample& sample) {
    for (const std::string& figure : metrics_.add(sample)) {
      print_start(format, sample.fields, sample.task, sample.fields.mode);
      out_.print("\tmetric: {}\n", figure);
    }
  }

  void learn_module_path(const perfdata::Sideband& record) {
    const auto* const map = std::get_if<perfdata::MmapRecord>(&record.what);
    if (!map || map->mode != perfdata::CpuMode::Kernel || !map->path.starts_with('/')) return;
    kernel_paths_.modules[printable("[" + perfdata::module_name(map->path) + "]")] =
        printable(map->path);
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
    if (fields.has(Field::MachinePid) && task.vm) out_.print("VM:{:5} ", task.vm->pid);
    if (fields.has(Field::Vcpu)) print_if_known(task.vcpu, 3);
    if (fields.has(Field::Comm)) {
      settings_.narrow_start ? out_.print("{:>8.8}", *task.comm)
                             : out_.right(*task.comm, format.stacks ? 0 : 16);
      out_.put(' ');
    }
    print_thread(fields, id);
    print_guest_task(fields, task);
    if (fields.has(Field::Cpu) && settings_.narrow_start) {
      out_.print("{:3} ", id.cpu);
    } else if (fields.has(Field::Cpu)) {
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
    if (fields.has(Field::Tod)) clock_.put_time_of_day(id.time, out_);
    if (fields.has(Field::Time)) clock_.put_time(id.time, out_);
  }

  void print_guest_task(Fields fields, const resolve::Task& task) {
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
  }

  void print_payload(Fields fields, const resolve::ResolvedSample& sample) {
    if (sample.trace && fields.has(Field::Synth)) trace_text_.put_payload(*sample.trace);
    if (fields.has(Field::Trace) && !sample.fields.raw.empty()) {
      host_kernel_ = sample.host_kernel;
      tracepoints_.print(store_.metadata().events[sample.event].attr, sample.fields, out_);
    }
    if (fields.has(Field::Addr)) out_.hex(sample.fields.address, 16);
    if (fields.has(Field::Addrsym) && sample.surroundings)
      data_names_.put_description(sample.surroundings->find(sample.fields.address).frame, out_);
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
      format.frames->put_stack(sample.stack, out_);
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
  ScriptClock clock_{settings_, store_.metadata()};
  FrameText data_names_{{Field::Sym, Field::Symoff, Field::Dso}, store_};
  GroupMetrics metrics_{store_.metadata()};
  SourceCodeLines source_code_{store_, settings_.symfs};
  KernelPaths kernel_paths_{.image = printable(settings_.vmlinux)};
  TraceText trace_text_{settings_, store_, out_};
  DetailText details_{store_, settings_.max_blocks, out_};
  std::map<Fields, FrameText> frame_texts_;
  std::vector<EventFormat> formats_;
  const resolve::AddressSpace* host_kernel_ = nullptr;  // of the sample being printed
};

}  // namespace

bool is_bpf_output(const perfdata::Event& event) {
  return event.attr.type == PERF_TYPE_SOFTWARE && event.attr.config == PERF_COUNT_SW_BPF_OUTPUT &&
         event.attr.samples(PERF_SAMPLE_RAW);
}

bool ScriptSettings::shows_verbatim(perfdata::RecordType type) const {
  return (round_events && type == perfdata::RecordType::FinishedRound) ||
         (bpf_events && type == perfdata::RecordType::BpfEvent) ||
         (text_poke_events && type == perfdata::RecordType::TextPoke);
}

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
