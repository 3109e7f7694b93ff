#include "kvmprof/analysis/samples/filter.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <ranges>

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/resolve/cgroup_name.h"
#include "kvmprof/resolve/store/dso.h"

#include "samples/stable_names.h"

namespace kvmprof::analysis {
namespace {

template <typename List, typename Value>
bool lists(const List& list, const Value& value) {
  return std::find(list.begin(), list.end(), value) != list.end();
}

template <typename List, typename Value>
bool admits(const List& list, const Value& value) {
  return list.empty() || lists(list, value);
}

}  // namespace

int32_t socket_of(int32_t cpu, const perfdata::Metadata& metadata) {
  const auto& topology = metadata.cpu_topology;
  if (!topology || cpu < 0 || index_of(cpu) >= topology->cpus.size()) return -1;
  return topology->cpus[index_of(cpu)].socket;
}

bool FilterSettings::go_by_task() const {
  const auto are_empty = [](const auto&... lists) { return (lists.empty() && ...); };
  return !host || !guests ||
         !are_empty(sockets, vms, owners, sides, comms, pids, tids, guest_pids, guest_tids,
                    guest_cgroups, guest_states);
}

Filter::Filter(FilterSettings settings, resolve::SymbolStore& store)
    : settings_(std::move(settings)),
      store_(store),
      times_(settings_.times.spans_in(store.metadata())) {
  const auto has_cpu = [](const perfdata::Event& event) {
    return event.attr.samples(PERF_SAMPLE_CPU);
  };
  if (!settings_.cpus.empty() && std::ranges::none_of(store.metadata().events, has_cpu)) {
    fail(
        "--cpu needs each sample's CPU, which this recording lacks; record with -a or "
        "--sample-cpu");
  }
  if (!settings_.sockets.empty() && (std::ranges::none_of(store.metadata().events, has_cpu) ||
                                     socket_of(0, store.metadata()) < 0)) {
    fail(
        "--socket-filter needs each sample's CPU and the CPUs' sockets, which this recording "
        "lacks; record with -a or --sample-cpu");
  }
  for (std::string& cgroup : settings_.guest_cgroups) {
    cgroup = std::string(resolve::short_cgroup_name(cgroup));
  }
  for (const std::string& symbol : settings_.symbols) {
    if (const auto address = parse_hex(symbol)) addresses_.push_back(*address);
  }
  if (!settings_.ignored_callees.empty())
    cutter_ = std::make_unique<CalleeCutter>(settings_.ignored_callees, store);
}

bool Filter::in_scope(const perfdata::SampleId& id) const {
  const auto holds_sample = [&](perfdata::TimeSpan span) {
    return span.first <= id.time && id.time <= span.last;
  };
  return admits(settings_.cpus, id.cpu) &&
         (times_.empty() || id.time == 0 || std::ranges::any_of(times_, holds_sample));
}

bool Filter::hides(resolve::FrameId frame) const {
  if (settings_.hide_kernel || settings_.hide_user) {
    const bool in_kernel = perfdata::is_kernel(store_.stacks().frames[frame].mode);
    if (in_kernel ? settings_.hide_kernel : settings_.hide_user) return true;
  }
  resolve::Symbolizer& symbolizer = store_.symbolizer();
  return settings_.hide_unnamed &&
         symbolizer.function(symbolizer.site(frame).function).symbol.empty();
}

bool Filter::admits_task(const perfdata::SampleId& id, const resolve::Task& task) const {
  const auto names_its_vm = [&](const VmSelector& selector) {
    return task.vm && selector.selects(*task.vm);
  };
  const auto names_its_owner = [&](const VmSelector& selector) {
    return task.owner && selector.selects(*task.owner);
  };
  if (!settings_.owners.empty() && std::ranges::none_of(settings_.owners, names_its_owner))
    return false;
  if (!admits(settings_.sides, task.side)) return false;
  if (!settings_.sockets.empty() && !lists(settings_.sockets, socket_of(id.cpu, store_.metadata())))
    return false;
  return (task.vm ? settings_.guests : settings_.host) && admits(settings_.comms, *task.comm) &&
         admits(settings_.pids, id.pid) && admits(settings_.tids, id.tid) &&
         admits(settings_.guest_pids, task.guest_pid) &&
         admits(settings_.guest_tids, task.guest_tid) &&
         admits(settings_.guest_states, task.guest_state) &&
         (settings_.guest_cgroups.empty() ||
          (task.guest_cgroup && lists(settings_.guest_cgroups, *task.guest_cgroup))) &&
         (settings_.vms.empty() || std::ranges::any_of(settings_.vms, names_its_vm));
}

bool Filter::admits_code(const resolve::ResolvedSample& sample) {
  const auto [dso, name, part] = verdict(sample.frame);
  return dso && part && (name || selects_address(sample));
}

bool Filter::selects_caller(resolve::FrameId frame, resolve::FunctionId function) {
  return verdict(frame).dso && has_part(function) &&
         (settings_.symbols.empty() ||
          lists(settings_.symbols, store_.symbolizer().name(function)));
}

bool Filter::has_part(resolve::FunctionId function) const {
  return settings_.symbol_part.empty() ||
         store_.symbolizer().name(function).find(settings_.symbol_part) != std::string_view::npos;
}

Filter::Verdict Filter::verdict(resolve::FrameId frame) {
  if (!goes_by_code_) return {};
  if (index_of(frame) >= verdicts_.size()) verdicts_.resize(store_.stacks().frames.size());
  std::optional<Verdict>& known = verdicts_[index_of(frame)];
  if (known) return *known;

  Verdict verdict;
  if (!settings_.dsos.empty()) {
    const resolve::Dso* const dso = store_.stacks().frames[frame].dso;
    verdict.dso = dso ? lists(settings_.dsos, *dso->description().short_name) ||
                            lists(settings_.dsos,
                                  stable_dso_name(dso->description().short_name.get(), store_)) ||
                            lists(settings_.dsos, *dso->description().path)
                      : lists(settings_.dsos, "[unknown]");
  }
  if (verdict.dso && needs_names()) {
    resolve::Symbolizer& symbolizer = store_.symbolizer();
    const resolve::FunctionId function = symbolizer.site(frame).function;
    verdict.name = admits(settings_.symbols, symbolizer.name(function));
    verdict.part = has_part(function);
  }
  return known.emplace(verdict);
}

bool Filter::selects_address(const resolve::ResolvedSample& sample) {
  const uint64_t ip = sample.fields.ip;
  if (settings_.address_range > 0) {
    return std::ranges::any_of(addresses_, [&](uint64_t start) {
      return ip >= start && ip - start < settings_.address_range;
    });
  }
  return lists(addresses_, ip) ||
         lists(addresses_, ip - store_.symbolizer().site(sample.frame).offset);
}

std::optional<resolve::Focus> Filter::focus(std::vector<bool> events) {
  if (!goes_by_task_ && !goes_by_code_ && settings_.cpus.empty() && times_.empty() &&
      !lists(events, false))
    return std::nullopt;
  const auto has_task = [this, events = std::move(events)](const resolve::ResolvedSample& sample) {
    return (events.empty() || events[sample.event]) && in_scope(sample.fields) &&
           selects_task(sample.fields, sample.task);
  };
  return resolve::Focus{
      .has_task = has_task,
      .has_code = [this](const resolve::ResolvedSample& sample) { return selects_code(sample); },
      .has_file = [this](resolve::FrameId frame) { return verdict(frame).dso; }};
}

void Filter::note_unknown_vms(Diagnostics& diagnostics) const {
  const std::vector<const resolve::RecordedVm*> vms = store_.vms();
  const auto labels = std::views::transform(vms, &resolve::RecordedVm::label);
  for (const VmSelector& selector : settings_.vms) {
    if (std::ranges::any_of(vms, [&](const auto* vm) { return selector.selects(*vm); })) continue;
    vms.empty() ? diagnostics.count(kVmWithoutGuests, selector.text())
                : diagnostics.count(kUnknownVm, selector.text(), join(labels, ", "));
  }
  const std::vector<const resolve::RecordedVm*> owners = store_.vm_lives().with_vmms();
  for (const VmSelector& selector : settings_.owners) {
    if (std::ranges::any_of(owners, [&](const auto* vm) { return selector.selects(*vm); }))
      continue;
    const std::string known =
        join(std::views::transform(owners, &resolve::RecordedVm::label), ", ");
    diagnostics.count(kUnknownOwner, selector.text(), owners.empty() ? "none" : known);
  }
}

}  // namespace kvmprof::analysis
