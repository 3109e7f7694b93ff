#include <malloc.h>

#include <algorithm>

#include "kvmprof/guest/guest_counters.h"
#include "kvmprof/guest/kernel/kernel_types.h"
#include "kvmprof/kvm/discover/vm.h"
#include "kvmprof/kvm/ram/live_guest.h"
#include "kvmprof/probe/protocol/table_pool.h"
#include "kvmprof/probe/protocol/watch_report.h"

#include "probe_threads.h"
#include "records/code_records.h"
#include "records/copy_records.h"
#include "records/device_watch.h"
#include "vcpu_glimpse.h"
#include "wait_sampler.h"

namespace kvmprof::probe::child {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr milliseconds kPollInterval{250};

// Paces a search that keeps failing: often while a guest may be booting, and ever less so after.
class BackOff {
 public:
  bool is_due() const { return Clock::now() >= next_; }

  void failed() {
    constexpr int kPatience = 8;  // a pause is this part of the time spent in vain so far
    constexpr std::chrono::seconds kLongestPause{10};
    const Clock::time_point now = Clock::now();
    next_ = now + std::min<Clock::duration>((now - since_) / kPatience, kLongestPause);
  }

 private:
  Clock::time_point since_ = Clock::now();
  Clock::time_point next_;
};

AddressRange plain_range(Range<GuestVirtual> range) { return {range.start.value, range.end.value}; }

class GuestWatcher {
 public:
  explicit GuestWatcher(ProbeState& probe)
      : settings_(probe.settings()),
        probe_(probe),
        diagnostics_(probe.diagnostics(), "VM " + settings_.label),
        guest_(
            settings_.vmm, [&probe] { return probe.shared().memslots.read(); }, diagnostics_,
            std::bind_front(&GuestWatcher::deduplicate, this)),
        watch_(diagnostics_) {}

  void run() {
    try {
      search_for_kernel();
      if (!settings_.just_started) note_missing_kernel();
      poll();
      while (rests_ ? wakefulness_.rest() : wakefulness_.sleep(poll_interval())) {
        const bool is_last_chance = wakefulness_.is_quiet() && owes_a_search();
        if (!watch_.kernel() && (kernel_search_.is_due() || is_last_chance)) search_for_kernel();
        poll();
      }
      if (waits_) waits_->look_for_the_last_time({plan_, tasks_});
      // The last report vouches for the names of the last samples, so no copy may come before it.
      send(look_at_guest());
      if (tasks_) finish_copying(*tasks_, settings_.clock, guest::kRecordingsPatienceNs);
      if (settings_.just_started) note_missing_kernel();
    } catch (const kvm::VmmUnreadable& error) {
      give_up(error);
    }
  }

 private:
  // Another OS has no stacks until a first sample's registers have led to its RAM.
  milliseconds poll_interval() {
    if (waits_) return waits_->pause();
    const bool awaits_registers = unwinds_any_os() && !plan_ && !kernel_;
    return awaits_registers && Clock::now() < eager_until_ ? milliseconds(5) : kPollInterval;
  }

  // The first probe to have a table keeps its own copy, and leaves another for the later ones.
  SharedBytes deduplicate(SharedBytes table) {
    if (!pool_ || table.bytes().size() < TablePool::kSmallestTable) return table;
    if (std::optional<SharedBytes> pooled = pool_->find(table.bytes())) return *pooled;
    probe_.outbox().send(ProbeMessage::Table, table.bytes());
    return table;
  }

  // A guest that has fallen quiet without a kernel may have booted since the last search.
  bool owes_a_search() const { return !kernel_ && searched_at_ < probe_.shared().last_active; }
  // Tasks wait all the more in a quiet guest, also in one whose kernel is still to be found.
  bool may_rest() const { return !settings_.waits && wakefulness_.is_quiet() && !owes_a_search(); }

  void search_for_kernel() {
    searched_at_ = clock_time(settings_.clock);
    try {
      const auto kernel = guest_.find_kernel(&watch_);
      keep_types_of(*kernel);
      watch_.follow(kernel);
      ever_found_ = true;
    } catch (const kvm::VmmUnreadable&) {
      throw;
    } catch (const Error& error) {
      failure_ = error.what();
      kernel_search_.failed();
    }
  }

  // The layouts of modules and tasks then come from one reading. Each tells when that fails.
  void keep_types_of(const guest::LinuxKernel& kernel) try {
    types_.emplace(kernel);
  } catch (const Error&) {
    types_.reset();
  }

  void note_missing_kernel() {
    if (ever_found_) return;
    const bool lacks_stacks = settings_.walks_stacks() && !unwinds_any_os();
    diagnostics_.count(lacks_stacks ? kNoKernelForStacks : kNoKernelForNames, failure_);
  }

  void give_up(const kvm::VmmUnreadable& error) {
    if (kvm::describe_vm(settings_.vmm)) diagnostics_.count(kVmmUnreadable, error.what());
    if (published_.any()) probe_.publish({});
    send({.started = WatchReport::kForever, .gone = {kEverything}});
  }

  void send(const WatchReport& report) {
    probe_.outbox().send(ProbeMessage::Report, encode_watch_report(report));
  }

  void poll() {
    WatchReport report = look_at_guest();
    look_at_waits();
    report.owes_from = copy_code(report.finished);
    report.rests = rests_ = may_rest() && !report.owes_from;
    if (rests_) wakefulness_.begin_rest();
    send(report);
  }

  void look_at_waits() try {
    if (!settings_.waits || !plan_ || !tasks_) return;
    if (waits_) return waits_->look({plan_, tasks_});
    if (std::exchange(has_tried_waits_, true)) return;
    if (settings_.is_snapshot) return survey_tasks(*settings_.waits);
    waits_.emplace(probe_, *settings_.waits, kernel_, diagnostics_);
  } catch (const kvm::VmmUnreadable&) {
    throw;
  } catch (const Error& error) {
    diagnostics_.count(guest::kNoWaitLayout, error.what());
  }

  void survey_tasks(const ProbeSampling& event) {
    WaitRecords records(settings_.vmm, event, settings_.keeps_idle_kernel_threads, outlet_);
    probe_.shared().counts.running =
        guest::survey_tasks(kernel_, {plan_, tasks_}, records.settings(),
                            clock_time(settings_.clock), records, diagnostics_);
    records.flush();
  }

  // Gives the time of the oldest sample whose code is still to be copied.
  std::optional<uint64_t> copy_code(uint64_t now) {
    const uint64_t patience =
        settings_.is_snapshot ? guest::kSnapshotsPatienceNs : guest::kRecordingsPatienceNs;
    return tasks_ ? guest::copy_sampled_code(*tasks_, now, patience) : std::nullopt;
  }

  WatchReport look_at_guest() {
    WatchReport report{.started = clock_time(settings_.clock)};
    guest_.follow_ram();
    if (watch_.kernel()) add_changes(report);
    if (settings_.explains_exits) devices_.poll(kernel_, clock_time(settings_.clock));
    if (settings_.walks_stacks()) update_plan(report);
    if (waits_ && (!plan_ || !tasks_)) {
      waits_.reset();
      has_tried_waits_ = false;
    }
    types_.reset();
    // Decoding a kernel has taken many times the memory that is kept. Giving it back locks the
    // heap, so it must be done while no tracer can be holding a vCPU.
    if (!report.came.empty() && !published_.any()) malloc_trim(0);
    const guest::GuestPlans plans{settings_.takes_stacks() ? plan_ : nullptr,
                                  settings_.sampling ? tasks_ : nullptr};
    if (plans != published_) {
      published_ = plans;
      probe_.publish(plans);
    }
    report.finished = clock_time(settings_.clock);
    return report;
  }

  void add_changes(WatchReport& report) {
    const guest::KernelChanges changes =
        watch_.poll({[this] { return kvm::guest_time_of(settings_.vmm); },
                     [this] { return VcpuGlimpse::take(settings_.vmm).ips; }});
    if (changes.kernel_ended) {
      report.gone.push_back(kEverything);
      kernel_ = nullptr;
      tasks_ = nullptr;
      has_tried_waits_ = false;
      kernel_search_ = {};
      return;
    }
    if (!kernel_) {
      kernel_ = watch_.kernel();
      CodeRecords(settings_.vmm, report).add(*kernel_);
      if (settings_.sampling || settings_.waits)
        tasks_ = guest::open_task_reader(kernel_, probe_.mm_records(), diagnostics_,
                                         settings_.copies_files ? &copies_ : nullptr);
      if (tasks_ && (settings_.copies_files || settings_.waits)) wakefulness_.expect_slow_stop();
    }
    for (const auto& module : changes.gone) {
      for (const auto text : {module->text, module->init_text}) {
        if (!text.empty()) report.gone.push_back(plain_range(text));
      }
    }
    CodeRecords(settings_.vmm, report).add(changes.came);
  }

  bool unwinds_any_os() const {
    return settings_.takes_stacks() && (settings_.unwind == guest::GuestUnwind::FramePointers ||
                                        settings_.unwind == guest::GuestUnwind::Scan);
  }

  void update_plan(WatchReport& report) {
    const auto earlier = plan_;
    if (!report.gone.empty() || !report.came.empty()) {
      plan_ = kernel_ ? make_plan(kernel_->memory) : nullptr;
    }
    if (!plan_ && !kernel_ && unwinds_any_os()) plan_ = plan_from_registers();
    if (plan_ && (!earlier || earlier->method() != plan_->method())) {
      report.stack_method = guest::guest_unwind_name(plan_->method());
    }
  }

  std::shared_ptr<const guest::GuestUnwindPlan> make_plan(
      std::shared_ptr<const guest::PhysicalMemory> memory) {
    try {
      return std::make_shared<guest::GuestUnwindPlan>(std::move(memory), kernel_, watch_.modules(),
                                                      settings_.unwind, plan_.get());
    } catch (const Error& error) {
      diagnostics_.count(kNoUnwindPlan, error.what());
      return nullptr;
    }
  }

  // Asking for the registers of an encrypted vCPU makes its KVM_RUN fail from then on.
  bool shows_registers() {
    if (shows_registers_ || !glimpses_.is_due()) return shows_registers_;
    const VcpuGlimpse glimpse = VcpuGlimpse::take(settings_.vmm);
    shows_registers_ = glimpse.shows_registers();
    if (!shows_registers_ && !glimpse.ips.empty()) diagnostics_.count(kRegistersHidden);
    glimpses_.failed();
    return shows_registers_;
  }

  std::shared_ptr<const guest::GuestUnwindPlan> plan_from_registers() {
    if (!shows_registers()) return nullptr;
    const std::optional<guest::VcpuState> registers = probe_.ask_for_registers();
    if (!registers || !ram_search_.is_due()) return nullptr;
    try {
      return make_plan(guest_.find_ram(*registers));
    } catch (const kvm::VmmUnreadable&) {
      throw;
    } catch (const Error&) {
      ram_search_.failed();
      return nullptr;
    }
  }

  static constexpr AddressRange kEverything{0, UINT64_MAX};

  const ProbeSettings& settings_;
  ProbeState& probe_;
  Wakefulness& wakefulness_ = probe_.wakefulness();
  std::optional<TablePool> pool_ = TablePool::open(settings_.table_pool);
  RecordOutlet outlet_ =
      std::bind_front(&ProbeOutbox::send, &probe_.outbox(), ProbeMessage::Sample);
  CopyRecords copies_{settings_.vmm, settings_.clock, outlet_};
  DeviceWatch devices_{settings_.vmm, outlet_};
  Diagnostics diagnostics_;
  kvm::LiveGuest guest_;
  guest::KernelWatch watch_;
  std::shared_ptr<const guest::LinuxKernel> kernel_;  // the one that the recorder was told of
  std::optional<guest::KernelTypes> types_;           // from a search until the next poll
  std::shared_ptr<const guest::GuestUnwindPlan> plan_;
  std::shared_ptr<guest::GuestTaskReader> tasks_;
  std::optional<WaitSampler> waits_;
  guest::GuestPlans published_;
  Clock::time_point eager_until_ = Clock::now() + std::chrono::seconds(2);
  BackOff kernel_search_;
  BackOff ram_search_;
  BackOff glimpses_;
  std::string failure_;
  uint64_t searched_at_ = 0;
  bool has_tried_waits_ = false;  // with this kernel
  bool rests_ = false;
  bool ever_found_ = false;
  bool shows_registers_ = false;
};

}  // namespace

void watch_guest(ProbeState& probe) { GuestWatcher(probe).run(); }

}  // namespace kvmprof::probe::child
