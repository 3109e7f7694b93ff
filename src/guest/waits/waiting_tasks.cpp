#include "kvmprof/guest/waits/waiting_tasks.h"

#include "kvmprof/guest/guest_counters.h"

#include "tasks/guest_task_reader.h"
#include "waits/task_finder.h"
#include "waits/wait_account.h"

namespace kvmprof::guest {

class WaitingTasks::Watch {
 public:
  Watch(std::shared_ptr<const LinuxKernel> kernel, const WaitSettings& settings,
        WaitListener& listener, Diagnostics& diagnostics)
      : finder_(std::move(kernel), settings.copy_size, diagnostics),
        settings_(settings),
        listener_(listener),
        diagnostics_(diagnostics),
        fork_counter_(finder_.kernel().address_of("total_forks")) {}

  void prepare() {
    add_new_tasks();
    glance_at_all();
    for (Followed& task : tasks_) {
      task.told = Told::Nothing;  // it may move unseen, so the next look tells of it anew
      if (!task.has_moved) continue;
      if (std::optional<TaskStatus> status = read_again(task)) task.status = std::move(*status);
    }
    forget_the_gone();
  }

  void look(const GuestPlans& plans, uint64_t period, uint64_t time,
            std::chrono::milliseconds longest_walking) {
    add_new_tasks();
    glance_at_all();
    const auto deadline = std::chrono::steady_clock::now() + longest_walking;
    moved_.clear();
    for (Followed& task : tasks_) {
      if (!task.has_moved) continue;
      if (task.told == Told::Wait) moved_.push_back(task.status->task.tid);
      task.told = Told::Nothing;
    }
    listener_.add_look(period, moved_, time);

    size_t first_put_off = tasks_.size();
    for (size_t index = 0; index < tasks_.size(); ++index) {
      Followed& task = tasks_[index];
      if (task.told != Told::Nothing) {
        task.account.stay(task.status->state, period);
      } else if (first_put_off < index || std::chrono::steady_clock::now() >= deadline) {
        first_put_off = std::min(first_put_off, index);
        task.put_off += period;
        continue;
      } else {
        revisit(task, plans, period + std::exchange(task.put_off, 0), time);
      }
      tell_of_unseen(task, plans, task.is_gone ? 0 : kPatienceNs, time);
    }
    // Those that were put off go first next time.
    std::ranges::rotate(tasks_, tasks_.begin() + static_cast<ptrdiff_t>(first_put_off));
    forget_the_gone();
  }

  void finish(const GuestPlans& plans, uint64_t time) {
    for (Followed& task : tasks_) tell_of_unseen(task, plans, 0, time);
    const auto put_off = std::ranges::count_if(tasks_, &Followed::put_off);
    if (put_off > 0) diagnostics_.count(kWaitsPutOff, put_off);
    finder_.note_shortfalls();
  }

 private:
  // How long time may wait for a look to find its place.
  static constexpr uint64_t kPatienceNs = 2'000'000'000;

  // What the listener knows of the task's present wait.
  enum class Told : uint8_t { Nothing, Wait, LeftOut };

  struct Followed {
    TaskPlace place;
    std::optional<TaskStatus> status;  // at its last visit
    WaitAccount account;
    Told told = Told::Nothing;
    uint64_t switches = 0;  // since its last sample
    uint64_t put_off = 0;   // the time since its last visit, but for the present look's period
    bool has_moved = true;
    bool is_gone = false;
    bool lacked_maps = false;  // at its last walk
  };

  // The lists cost more than all else, and gain a task only by a fork.
  void add_new_tasks() {
    const auto forks = fork_counter_ ? finder_.kernel().read_word(*fork_counter_) : std::nullopt;
    // A counter that cannot be read is that of a VM that has ended.
    if (fork_counter_ && (!forks || forks == listed_at_)) return;
    listed_at_ = finder_.list(listed_) ? forks : std::nullopt;
    for (const TaskPlace place : listed_) {
      if (tasks_.size() == TaskFinder::kMaxTasks) return diagnostics_.count(kTaskListDamaged);
      if (addresses_.insert(place.address.value).second) tasks_.push_back({.place = place});
    }
  }

  void forget_the_gone() {
    std::erase_if(tasks_, [this](const Followed& task) {
      return task.is_gone && addresses_.erase(task.place.address.value) > 0;
    });
  }

  void glance_at_all() {
    constexpr size_t kTasksPerRead = 256;
    for (std::span<Followed> rest = tasks_; !rest.empty();) {
      const size_t count = std::min(rest.size(), kTasksPerRead);
      glance_at(rest.first(count));
      rest = rest.subspan(count);
    }
  }

  void glance_at(std::span<Followed> tasks) {
    const SchedulerLayout& layout = finder_.layout();
    glances_.resize(tasks.size() * (layout.activity[0].size + layout.activity[1].size));
    pieces_.clear();
    MutableBytes room = glances_;
    for (const Followed& task : tasks) {
      for (const KernelField part : layout.activity) {
        pieces_.push_back({task.place.in_ram + part.offset, room.first(part.size)});
        room = room.subspan(part.size);
      }
    }
    const bool was_read = finder_.kernel().memory->read_all(pieces_);
    for (auto piece = pieces_.begin(); Followed& task : tasks) {
      const TaskActivity now = TaskActivity::in({piece[0].into, piece[1].into}, layout);
      task.has_moved = !was_read || !task.status || now.is_on_cpu || now != task.status->activity;
      piece += 2;
    }
  }

  // Nothing for a task that is gone.
  std::optional<TaskStatus> read_again(Followed& task) {
    std::optional<TaskStatus> status = finder_.status_of(task.place);
    const bool has_successor = status && task.status && !status->is_same_task(*task.status);
    if (has_successor) listed_at_.reset();
    // RAM that has gone is that of a VM that has, and no sample may follow its end.
    if (!status) task.account = {};
    task.is_gone = !status || has_successor || status->has_exited();
    return task.is_gone ? std::nullopt : status;
  }

  void revisit(Followed& task, const GuestPlans& plans, uint64_t period, uint64_t time) {
    std::optional<TaskStatus> status = read_again(task);
    if (!status) return;
    const bool has_stack = !is_left_out(*status) &&
                           finder_.walk(plans, task.place, *status, settings_.max_frames, stack_) &&
                           stack_.task;
    // A new task is taken to be one period old, which makes up for the period in which it will end.
    const TaskStatus before = std::exchange(task.status, status).value_or(TaskStatus());
    task.account.add(before, *status, period);
    task.switches += status->activity.switches() - before.activity.switches();

    const WaitAccount::Kind kind = WaitAccount::kind_of(status->state);
    if (is_left_out(*status)) {
      task.account.take(kind);
      task.told = Told::LeftOut;
    } else if (has_stack) {
      finder_.scheduler().drop_switching_frames(stack_.kernel);
      if (stack_.kernel.empty()) stack_.kernel = {finder_.scheduler().entry().value};
      const uint64_t mm = finder_.walker().account_for_code(time).number;
      // A vCPU's later sample may have changed the maps, which is worth one more walk.
      const bool lacks_maps = stack_.user_registers && mm == 0;
      const bool goes_on = std::exchange(task.lacked_maps, lacks_maps) || !lacks_maps;
      listener_.add_sample({.stack = stack_,
                            .state = status->state,
                            .waited = task.account.take(kind),
                            .switches = std::exchange(task.switches, 0),
                            .goes_on = goes_on,
                            .mm = mm,
                            .cgroup = finder_.walker().cgroup_path()},
                           time);
      if (goes_on) task.told = Told::Wait;
    }
  }

  bool is_left_out(const TaskStatus& status) const {
    return status.is_idle_kernel_thread() && !settings_.idle_kernel_threads;
  }

  void tell_of_unseen(Followed& task, const GuestPlans& plans, uint64_t patience, uint64_t time) {
    using enum WaitAccount::Kind;
    for (const WaitAccount::Kind kind : {Asleep, Runnable}) {
      if (!task.account.is_overdue(kind, patience)) continue;
      const uint64_t waited = task.account.take(kind);
      // A kernel thread's sleep may have been idle.
      if (kind == Asleep && task.status->is_kernel_thread && !settings_.idle_kernel_threads)
        continue;
      const GuestStack stack{.kernel = {finder_.scheduler().entry().value},
                             .task = task.status->task};
      listener_.add_sample({.stack = stack,
                            .state = kind == Runnable ? 'R' : TaskSample::kUnseenSleep,
                            .waited = waited,
                            .switches = std::exchange(task.switches, 0),
                            .cgroup = task.is_gone ? "" : cgroup_of(task, plans.tasks->cgroups)},
                           time);
    }
  }

  std::string_view cgroup_of(const Followed& task, const CgroupLayout& layout) {
    const LinuxKernel& kernel = finder_.kernel();
    StructReader reader(*kernel.memory, kernel);
    return cgroups_.of(identify_cgroup(reader, layout, task.place.address), kernel, layout);
  }

  TaskFinder finder_;
  WaitSettings settings_;
  WaitListener& listener_;
  Diagnostics& diagnostics_;
  std::optional<GuestVirtual> fork_counter_;
  std::optional<uint64_t> listed_at_;  // its value before the last whole listing
  std::vector<Followed> tasks_;
  absl::flat_hash_set<uint64_t> addresses_;  // of those
  CgroupPaths cgroups_;

  // Kept for their memory.
  std::vector<TaskPlace> listed_;
  std::vector<int32_t> moved_;
  ByteBuffer glances_;
  std::vector<PhysicalMemory::Piece> pieces_;
  GuestStack stack_;
};

WaitingTasks::WaitingTasks(std::shared_ptr<const LinuxKernel> kernel, const WaitSettings& settings,
                           WaitListener& listener, Diagnostics& diagnostics)
    : watch_(std::make_unique<Watch>(std::move(kernel), settings, listener, diagnostics)) {}

WaitingTasks::~WaitingTasks() = default;

void WaitingTasks::prepare() { watch_->prepare(); }

void WaitingTasks::look(const GuestPlans& plans, uint64_t period, uint64_t time,
                        std::chrono::milliseconds longest_walking) {
  watch_->look(plans, period, time, longest_walking);
}

void WaitingTasks::finish(const GuestPlans& plans, uint64_t time) { watch_->finish(plans, time); }

}  // namespace kvmprof::guest
