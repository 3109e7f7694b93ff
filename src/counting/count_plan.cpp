#include "count_plan.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <array>

#include "kvmprof/base/choices.h"
#include "kvmprof/counting/counting_counters.h"
#include "kvmprof/events/catalog/pmu.h"
#include "kvmprof/events/open/core_counters.h"
#include "kvmprof/events/open/event_shape.h"
#include "kvmprof/events/open/targets.h"
#include "kvmprof/perfdata/format/clock_event.h"

namespace kvmprof::counting {
namespace {

using analysis::CountOrigin;
using events::ChosenEvent;
using perfdata::AttrFlag;

constexpr auto kTimeEvents =
    std::to_array<Choice<CountOrigin>>({{"duration_time", CountOrigin::DurationTime},
                                        {"user_time", CountOrigin::UserTime},
                                        {"system_time", CountOrigin::SystemTime}});

// What each further -d adds.
constexpr std::array kDetails{
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses"};

using WantedGroup = std::vector<ChosenEvent>;

CountOrigin origin_of(const ChosenEvent& event) {
  for (const auto& [name, origin] : kTimeEvents) {
    if (event.name.substr(0, event.name.find(':')) == name) return origin;
  }
  return CountOrigin::Event;
}

void keep_to_side(ChosenEvent& event, bool guest) {
  event.attr.set(guest ? AttrFlag::ExcludeHost : AttrFlag::ExcludeGuest);
  events::add_modifier_to_name(event.name, guest ? 'G' : 'H');
}

bool can_be_split(const ChosenEvent& event) {
  return events::is_core_counter(event) && !event.chose_machine;
}

class CountPlanner {
 public:
  CountPlanner(const CountSettings& settings, const events::KernelFolders& folders)
      : settings_(settings),
        folders_(folders),
        pmus_(events::read_pmus(folders.sysfs)),
        is_mediated_(events::has_mediated_pmu(folders)) {}

  CountPlan plan(Diagnostics& diagnostics) {
    const events::TargetSettings& targets = settings_.targets;
    const bool has_threads = !targets.pids.empty() || !targets.tids.empty() ||
                             !targets.vms.empty() ||
                             settings_.aggregation == analysis::Aggregation::Thread;
    plan_.on_whole_cpus = !has_threads && (targets.all_cpus || !targets.cpus.empty() ||
                                           !targets.cgroups.empty() || settings_.command.empty());
    if (settings_.counts_nothing) return std::move(plan_);
    choose_events();
    if (!has_threads && needs_whole_cpus()) plan_.on_whole_cpus = true;
    for (WantedGroup& group : wanted_) {
      for (ChosenEvent& event : group) set_scope(event);
      if (!targets.vms.empty() && std::ranges::any_of(group, can_be_split)) {
        add_each_side(group);
      } else {
        add(group);
      }
    }
    if (targets.cgroups.size() > std::max<size_t>(added_, 1)) {
      fail_usage("-G names {} for {}; give an -e for each",
                 count_of(targets.cgroups.size(), "cgroup"), count_of(added_, "event"));
    }
    if (!sideless_.empty()) diagnostics.count(kSidesNotApart, join(sideless_, ", "));
    return std::move(plan_);
  }

 private:
  bool core_has(std::string_view event) const {
    return std::ranges::any_of(
        pmus_, [&](const events::Pmu& pmu) { return pmu.is_core && pmu.definition_of(event); });
  }

  std::string default_events() const {
    std::string list = plan_.on_whole_cpus ? "cpu-clock" : "task-clock";
    list += ",context-switches,cpu-migrations,page-faults";
    // A VM takes two counters for each event.
    if (!settings_.targets.vms.empty())
      return events::has_core_pmu(folders_) ? list + ",cycles,instructions" : list;
    list += ",cycles";
    for (const std::string_view stall : {"stalled-cycles-frontend", "stalled-cycles-backend"}) {
      if (core_has(stall)) list += fmt::format(",{}", stall);
    }
    return list + ",instructions,branches,branch-misses";
  }

  void choose_events() {
    std::vector<std::string> lists = settings_.event_lists;
    if (lists.empty()) lists.push_back(default_events());
    std::copy_n(kDetails.begin(), std::min(settings_.detail, kDetails.size()),
                std::back_inserter(lists));
    std::vector<ChosenEvent> all = events::parse_events(lists, folders_, choice_names(kTimeEvents));
    events::narrow_events(all, settings_.shape);
    for (size_t index = 0; index < all.size(); ++index) {
      if (all[index].leader == index) wanted_.emplace_back();
      wanted_.back().push_back(all[index]);
    }
  }

  // A PMU outside the cores, which knows nothing of threads.
  const events::Pmu* package_pmu_of(const ChosenEvent& event) const {
    const auto pmu = std::ranges::find(pmus_, event.attr.type, &events::Pmu::type);
    return pmu == pmus_.end() || pmu->is_core || pmu->cpus.empty() ? nullptr : &*pmu;
  }

  bool needs_whole_cpus() const {
    bool needs = false;
    for (const WantedGroup& group : wanted_) {
      for (const ChosenEvent& event : group) {
        if (origin_of(event) != CountOrigin::Event) continue;
        if (package_pmu_of(event) == nullptr) return false;
        needs = true;
      }
    }
    return needs;
  }

  void set_scope(ChosenEvent& event) {
    perfdata::Attr& attr = event.attr;
    attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    attr.set(AttrFlag::Inherit,
             event.terms.inherit.value_or(settings_.targets.follow_children.value_or(true)));
    if (event.most_precise) attr.set_precision(0);  // which only samples have
    if (can_be_split(event) && settings_.host != settings_.guests) {
      attr.set(settings_.guests ? AttrFlag::ExcludeHost : AttrFlag::ExcludeGuest);
      event.chose_machine = true;
    }
    if (events::is_core_counter(event)) return keep_from_mediated_guests(event);
    // The kernel lets software events and tracepoints ask for one side, and counts both.
    if (attr.type != PERF_TYPE_SOFTWARE && attr.type != PERF_TYPE_TRACEPOINT) return;
    const bool wants_one_side = attr.has(AttrFlag::ExcludeHost) != attr.has(AttrFlag::ExcludeGuest);
    if ((wants_one_side || settings_.host != settings_.guests) &&
        origin_of(event) == CountOrigin::Event) {
      sideless_.push_back(event.name);
    }
    attr.set(AttrFlag::ExcludeHost, false);
    attr.set(AttrFlag::ExcludeGuest, false);
  }

  // See has_mediated_pmu().
  void keep_from_mediated_guests(ChosenEvent& event) const {
    if (!is_mediated_ || event.attr.has(AttrFlag::ExcludeGuest)) return;
    if (event.chose_machine) {
      fail("{} cannot count guests under KVM's mediated vPMU, and would keep VMs from starting",
           event.name);
    }
    keep_to_side(event, false);
    event.chose_machine = true;
  }

  void add_each_side(const WantedGroup& group) {
    for (const bool guest : {true, false}) {
      WantedGroup side = group;
      if (!guest) std::erase_if(side, std::not_fn(can_be_split));
      for (ChosenEvent& event : side) {
        if (can_be_split(event)) keep_to_side(event, guest);
      }
      add(side);
    }
  }

  void add(const WantedGroup& wanted) {
    CounterGroup group{.cpus = wanted.front().cpus};
    const std::vector<std::string>& cgroups = settings_.targets.cgroups;
    std::optional<std::string> cgroup;
    if (!cgroups.empty()) {
      const size_t index = cgroups.size() == 1 ? 0 : added_;
      cgroup = index < cgroups.size() ? cgroups[index] : "";
      if (!cgroup->empty()) group.cgroup = events::open_cgroup(*cgroup);
    }
    for (const ChosenEvent& event : wanted) {
      const size_t row = row_for(event, cgroup);
      if (origin_of(event) == CountOrigin::Event) group.members.push_back({event, row});
    }
    added_ += wanted.size();
    if (!group.members.empty()) plan_.groups.push_back(std::move(group));
  }

  // A name may stand for an event in each of several PMUs, such as the memory controllers.
  size_t row_for(const ChosenEvent& event, const std::optional<std::string>& cgroup) {
    analysis::CountRow row{.name = event.name,
                           .origin = origin_of(event),
                           .attr = event.attr,
                           .unit = event.measure.unit,
                           .scale = event.measure.scale,
                           .cgroup = cgroup,
                           .is_level = event.measure.is_snapshot};
    if (row.origin != CountOrigin::Event) row.unit = "ns";
    if (perfdata::is_clock_event(event.attr)) {
      row.unit = "msec";
      row.scale = 1e-6;
    }
    const events::Pmu* const pmu = package_pmu_of(event);
    if (pmu != nullptr && !settings_.merges_pmus && !row.name.starts_with(pmu->name))
      row.name += fmt::format(" [{}]", pmu->name);
    const bool merges = pmu != nullptr && !plan_.rows.empty() &&
                        plan_.rows.back().name == row.name &&
                        plan_.rows.back().attr.type != row.attr.type;
    if (!merges) plan_.rows.push_back(std::move(row));
    return plan_.rows.size() - 1;
  }

  const CountSettings& settings_;
  const events::KernelFolders& folders_;
  std::vector<events::Pmu> pmus_;
  bool is_mediated_;
  std::vector<WantedGroup> wanted_;
  std::vector<std::string> sideless_;
  size_t added_ = 0;
  CountPlan plan_;
};

}  // namespace

CountPlan plan_counts(const CountSettings& settings, Diagnostics& diagnostics,
                      const events::KernelFolders& folders) {
  return CountPlanner(settings, folders).plan(diagnostics);
}

}  // namespace kvmprof::counting
