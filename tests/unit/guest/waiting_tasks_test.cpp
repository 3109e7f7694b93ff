#include "kvmprof/guest/waits/waiting_tasks.h"

#include <gtest/gtest.h>

#include "heard.h"
#include "task_kernel.h"

namespace kvmprof::guest {
namespace {

using Told = std::vector<std::string>;

// A guest that does something whenever one page of its RAM is read.
class RestlessRam final : public PhysicalMemory {
 public:
  explicit RestlessRam(std::shared_ptr<SparseRam> ram) : ram_(std::move(ram)) {}

  bool read_all(std::span<const Piece> pieces) const override {
    const bool was_read = ram_->read_all(pieces);
    const auto is_watched = [this](const Piece& piece) {
      return piece.address - watched < kGuestPageSize;
    };
    if (on_read && std::ranges::any_of(pieces, is_watched)) on_read();
    return was_read;
  }
  PhysicalRanges touched(Range<GuestPhysical> range) const override { return ram_->touched(range); }

  GuestPhysical watched;
  std::function<void()> on_read;

 private:
  std::shared_ptr<SparseRam> ram_;
};

// NOLINTNEXTLINE(misc-multiple-inheritance): a fixture must derive from testing::Test
class Waits : public testing::Test, public WaitListener, public MmListener {
 public:
  static constexpr uint64_t kMs = 1'000'000;
  static constexpr uint64_t kProgram = 0x401000;
  static constexpr uint64_t kUserStack = 0x7ffc'0000'0040;
  enum Function : uint8_t { Switch, Schedule, IoSchedule, PipeRead, FutexWait, Entry };
  static constexpr std::array kNames = {"__schedule", "schedule",   "io_schedule",
                                        "pipe_read",  "futex_wait", "entry"};
  enum State : uint16_t { Runnable = 0, Sleeping = 1, Uninterruptible = 2, Idle = 0x402 };

  Waits() {
    guest.kernel->memory = ram;
    for (uint8_t function = 0; function < uint8_t{kNames.size()}; ++function) {
      add_symbol(*guest.kernel, {GuestVirtual(start_of(function)), 'T', kNames[function]});
      guest.write(GuestVirtual(start_of(function)), as_bytes("\x55\x48\x89\xe5"));
    }
    add_symbol(*guest.kernel, {GuestVirtual(start_of(Switch)), 'T', "__sched_text_start"});
    add_symbol(*guest.kernel, {GuestVirtual(start_of(PipeRead)), 'T', "__sched_text_end"});
    add_symbol(*guest.kernel, {kForks, 'D', "total_forks"});
    plans = {std::make_shared<GuestUnwindPlan>(ram, guest.kernel, GuestModules{},
                                               GuestUnwind::FramePointers),
             open_task_reader(guest.kernel, *this, diagnostics)};
  }

  static uint64_t start_of(uint8_t function) { return TaskKernel::kText + (function * 32U); }
  uint64_t pt_regs_of(GuestVirtual task) const {
    const uint64_t pid = guest.get(task, "task_struct.pid").value & UINT32_MAX;
    return 0xffff'c900'0000'0000 + (pid * 0x8000) - 168;
  }

  GuestVirtual fork(std::string_view name) {
    const GuestVirtual task = guest.add_process(name);
    guest.set(task, "task_struct.prio", 120);
    guest.write(kForks, bytes_of(++forks));
    guest.set_vmas(task, {{range_of(kProgram, kGuestPageSize), program}});
    PageTableBuilder& user = guest.user_spaces.at(task);
    user.write(GuestVirtual(kProgram), ByteBuffer(16), PageTableBuilder::kUser);
    user.write(GuestVirtual(kUserStack), bytes_of(std::array{0UL, kProgram + 0x40 + forks}),
               PageTableBuilder::kUser);
    const GuestVirtual regs(pt_regs_of(task));
    guest.write(regs + 32, bytes_of(kUserStack));
    guest.write(regs + 128,
                bytes_of(std::array<uint64_t, 5>{kProgram, 0x33, 0x246, kUserStack - 16, 0x2b}));
    return task;
  }

  // `callers` are those of __schedule, up to the entry code.
  void wait(GuestVirtual task, State state, std::vector<Function> callers) {
    callers.push_back(Entry);
    const uint64_t sp = pt_regs_of(task) - (16 * callers.size());
    for (uint64_t frame = sp; const Function caller : callers) {
      const uint64_t next = caller == Entry ? 0 : frame + 16;
      guest.write(GuestVirtual(std::exchange(frame, next)),
                  bytes_of(std::array{next, start_of(caller) + 16}));
    }
    guest.switch_out(task, state, start_of(Switch) + 16, sp, sp);
  }
  GuestVirtual sleeper(std::string_view name, State state = Sleeping) {
    const GuestVirtual task = fork(name);
    wait(task, state, {Schedule, PipeRead});
    return task;
  }

  GuestVirtual sched_info(GuestVirtual task) const {
    return guest.member(task, "task_struct.sched_info");
  }
  // The task gets a CPU after `delay`, and has it still.
  void run(GuestVirtual task, uint64_t milliseconds, uint64_t delay = 0) {
    const auto add = [&](GuestVirtual object, const std::string& name, uint64_t more) {
      guest.set(object, name, guest.get(object, name).value + (more * kMs));
    };
    add(guest.member(task, "task_struct.se"), "sched_entity.sum_exec_runtime", milliseconds);
    add(sched_info(task), "sched_info.run_delay", delay);
    guest.set(sched_info(task), "sched_info.last_arrival", 1);
    guest.set(task, "task_struct.__state", Runnable);
    guest.set(task, "task_struct.on_cpu", 1);
  }

  void watch(bool idle_kernel_threads = false) {
    tasks.emplace(guest.kernel, WaitSettings{.idle_kernel_threads = idle_kernel_threads}, *this,
                  diagnostics);
    tasks->prepare();
  }
  Told look(uint64_t milliseconds = 100,
            std::chrono::milliseconds longest_walking = std::chrono::hours(1)) {
    tasks->look(plans, milliseconds * kMs, ++now, longest_walking);
    return std::exchange(told, {});
  }
  Told finish() {
    tasks->finish(plans, ++now);
    return std::exchange(told, {});
  }
  void on_reading_stack_of(GuestVirtual task, std::function<void()> act) {
    const GuestVirtual page(align_down(pt_regs_of(task), kGuestPageSize));
    ram->watched = translate(*guest.ram, guest.kernel->tables, page).value().address;
    ram->on_read = std::move(act);
  }

  void add_look(uint64_t /*period*/, std::span<const int32_t> moved, uint64_t /*time*/) override {
    for (const int32_t tid : moved) told.push_back(fmt::format("{} moved", tid));
  }
  void add_sample(const TaskSample& sample, uint64_t /*time*/) override {
    std::string line = fmt::format("{} {} {} ms,", sample.stack.task.value().comm,
                                   sample.state == 0 ? '-' : sample.state, sample.waited / kMs);
    for (const uint64_t frame : sample.stack.kernel) {
      line += fmt::format(" {}", kNames.at((frame - TaskKernel::kText) / 32));
    }
    told.push_back(line + (sample.goes_on ? "..." : ""));
    user_frames = sample.stack.user;
    switches = sample.switches;
  }
  uint64_t begin_mm() override { return ++mms; }
  void add_code(uint64_t /*mm*/, const NamedCode& code, uint64_t /*time*/) override {
    paths.push_back(code.path);
  }
  void end_mm(uint64_t /*mm*/) override {}

  static constexpr GuestVirtual kForks{TaskKernel::kText + 0x1100};
  TaskKernel guest{true};
  const GuestVirtual program = guest.open("app");
  std::shared_ptr<RestlessRam> ram = std::make_shared<RestlessRam>(guest.ram);
  Told told, notes, paths;
  std::vector<uint64_t> user_frames;
  uint64_t switches = 0, forks = 0, now = 0, mms = 0;
  Diagnostics diagnostics{as_lines([this](std::string_view line) { notes.emplace_back(line); })};
  GuestPlans plans;
  std::optional<WaitingTasks> tasks;
};

TEST_F(Waits, AStackLeadsFromTheKindOfWaitIntoTheTasksOwnUserSpace) {
  const GuestVirtual writer = fork("writer");
  wait(writer, Uninterruptible, {Schedule, IoSchedule, PipeRead});
  sleeper("reader");
  watch();
  EXPECT_EQ(look(), (Told{"reader S 100 ms, pipe_read entry...",
                          "writer D 100 ms, io_schedule pipe_read entry..."}));
  EXPECT_EQ(user_frames, (std::vector{kProgram, kProgram + 0x41}));
  EXPECT_EQ(paths, (Told{"/app", "/app"}));
  EXPECT_EQ(switches, 0U);
  EXPECT_EQ(finish(), Told{});
  EXPECT_EQ(notes, Told{});
}

TEST_F(Waits, TasksThatHaveNotRunAreNeitherWalkedNorToldOfAgain) {
  for (int count = 0; count < 300; ++count) sleeper("crowd");
  watch();
  EXPECT_EQ(look().size(), 300U);
  const size_t reads = guest.ram->reads;
  EXPECT_EQ(look(), Told{});
  EXPECT_LT(guest.ram->reads - reads, 10U);
}

TEST_F(Waits, ATaskThatRanIsChargedWhatItsSchedulerSays) {
  const GuestVirtual task = sleeper("app");
  watch();
  look();
  run(task, 30, 10);
  wait(task, Sleeping, {Schedule, FutexWait});
  EXPECT_EQ(look(), (Told{"1 moved", "app S 60 ms, futex_wait entry..."}));
  EXPECT_EQ(switches, 1U);

  // Its sleep since then waits for a look that finds it asleep, and its delay for one in state R.
  run(task, 25, 5);
  EXPECT_EQ(look(), Told{"1 moved"});
  wait(task, Runnable, {Schedule});
  run(task, 80);
  wait(task, Runnable, {Schedule});
  EXPECT_EQ(look(), Told{"app R 35 ms, entry..."});
  EXPECT_EQ(finish(), Told{"app ? 70 ms, schedule"});
}

TEST_F(Waits, AWaitForACpuIsNotCountedAgainWhenTheKernelAddsItUp) {
  const GuestVirtual task = sleeper("app", Runnable);
  run(task, 0);
  wait(task, Runnable, {Schedule});
  watch();
  EXPECT_EQ(look(), Told{"app R 100 ms, entry..."});
  EXPECT_EQ(look(), Told{});
  run(task, 10, 220);
  wait(task, Sleeping, {Schedule, PipeRead});
  EXPECT_EQ(look(), (Told{"1 moved", "app S 70 ms, pipe_read entry..."}));
  EXPECT_EQ(finish(), Told{"app R 20 ms, schedule"});
}

TEST_F(Waits, ATaskThatKeepsItsCpuHasNotWaitedHoweverLittleItsRuntimeGrew) {
  const GuestVirtual task = sleeper("app");
  run(task, 0);
  watch();
  run(task, 40);
  EXPECT_EQ(look(5000), Told{});
  EXPECT_EQ(finish(), Told{});
}

TEST_F(Waits, AStackThatChangesWhileItIsReadIsDroppedAndItsTimeKept) {
  const GuestVirtual task = sleeper("app");
  watch();
  on_reading_stack_of(task, [&] { wait(task, Sleeping, {Schedule, FutexWait}); });
  EXPECT_EQ(look(), Told{});
  ram->on_read = nullptr;
  EXPECT_EQ(look(), Told{"app S 200 ms, futex_wait entry..."});
  finish();
  EXPECT_EQ(notes, Told{"waits_changed 2 3"});
}

TEST_F(Waits, ATaskThatWakesWhileItIsReadGivesNoStack) {
  const GuestVirtual task = sleeper("app");
  watch();
  on_reading_stack_of(task, [&] { guest.set(task, "task_struct.on_cpu", 1); });
  EXPECT_EQ(look(), Told{});
}

TEST_F(Waits, ASuccessorWithTheSameCountsIsNotTakenForTheTaskThatEnded) {
  const GuestVirtual task = sleeper("first");
  watch();
  look();
  guest.set(task, "task_struct.start_time", 5);
  guest.write(guest.member(task, "task_struct.comm"), as_bytes("later"));
  EXPECT_EQ(look(), Told{"1 moved"});
  EXPECT_EQ(look(), Told{"later S 100 ms, pipe_read entry..."});
}

TEST_F(Waits, NewTasksAreFoundAndTheMemoryOfAnEndedOneServesAnother) {
  const GuestVirtual first = sleeper("first");
  watch();
  look();
  const GuestVirtual second = sleeper("second");
  EXPECT_EQ(look(), Told{"second S 100 ms, pipe_read entry..."});

  guest.set(second, "task_struct.__state", 0x80);
  guest.set(second, "task_struct.exit_state", 0x20);
  guest.set(first, "task_struct.start_time", 5);
  guest.write(guest.member(first, "task_struct.comm"), as_bytes("third"));
  wait(first, Sleeping, {Schedule, FutexWait});
  EXPECT_EQ(look(), (Told{"1 moved", "2 moved"}));
  EXPECT_EQ(look(), Told{"third S 100 ms, futex_wait entry..."});
}

TEST_F(Waits, IdleKernelThreadsAreLeftOutUnlessTheyAreAskedFor) {
  const GuestVirtual worker = sleeper("kworker", Idle);
  guest.set(worker, "task_struct.flags", 0x200000);
  watch(true);
  EXPECT_EQ(look(), Told{"kworker I 100 ms, pipe_read entry..."});
  EXPECT_TRUE(user_frames.empty());
  watch();
  EXPECT_EQ(look(5000), Told{});
  wait(worker, Uninterruptible, {Schedule, IoSchedule});
  EXPECT_EQ(look(), Told{"kworker D 100 ms, io_schedule entry..."});
}

TEST_F(Waits, WhatALookHasNoTimeForIsToldByTheNext) {
  sleeper("app");
  watch();
  EXPECT_EQ(look(100, {}), Told{});
  finish();
  EXPECT_EQ(notes, Told{"waits_put_off 1"});
  EXPECT_EQ(look(), Told{"app S 200 ms, pipe_read entry..."});
}

TEST_F(Waits, HostileTasksGiveBoundedStacksAndTimes) {
  guest.set(sleeper("lost"), "task_struct.thread", 0xffff'c9ff'0000'0000);
  const GuestVirtual looping = sleeper("looping");
  const uint64_t sp = pt_regs_of(looping) - 48;
  guest.write(GuestVirtual(sp + 16), bytes_of(sp));
  guest.set(sleeper("numberless"), "task_struct.pid", UINT32_MAX);
  const GuestVirtual boasting = sleeper("boasting");
  watch();
  run(boasting, 1 << 30, 1 << 30);
  wait(boasting, Sleeping, {Schedule, PipeRead});
  EXPECT_EQ(look(), (Told{"boasting S 0 ms, pipe_read entry...", "looping S 100 ms, pipe_read...",
                          "lost S 100 ms, schedule..."}));
  finish();
  EXPECT_EQ(notes, Told{"waits_unfinished 2 3"});
}

TEST_F(Waits, AListThatLoopsIsFollowedOnceAndCounted) {
  const GuestVirtual task = sleeper("app");
  guest.set(task, "task_struct.tasks", guest.member(task, "task_struct.tasks").value);
  watch();
  EXPECT_EQ(look(), Told{"app S 100 ms, pipe_read entry..."});
  EXPECT_EQ(notes, Told{"task_list_damaged"});
}

TEST_F(Waits, ASurveyHasRunningTasksWithoutFramesAndNoZombies) {
  guest.set(sleeper("zombie"), "task_struct.exit_state", 0x20);
  run(sleeper("runner"), 1);
  sleeper("reader");
  EXPECT_EQ(survey_tasks(guest.kernel, plans, {}, 1, *this, diagnostics), 1U);
  EXPECT_EQ(told, (Told{"reader S 0 ms, pipe_read entry", "runner - 0 ms,"}));
}

TEST_F(Waits, ATimeInStateRunsUpToTheSchedulersLatestStamp) {
  const GuestVirtual asleep = fork("asleep");
  run(asleep, 500);
  wait(asleep, Uninterruptible, {Schedule, IoSchedule, PipeRead});
  guest.set(sched_info(asleep), "sched_info.last_arrival", 1000 * kMs);
  const GuestVirtual queued = sleeper("queued", Runnable);
  guest.set(sched_info(queued), "sched_info.last_arrival", 2000 * kMs);
  guest.set(sched_info(queued), "sched_info.last_queued", 8000 * kMs);
  const GuestVirtual running = sleeper("running");
  run(running, 3000);
  guest.set(sched_info(running), "sched_info.last_arrival", 6000 * kMs);
  sleeper("unaccounted");

  using std::chrono::milliseconds;
  auto waits = read_task_waits(guest.kernel, {}, diagnostics);
  EXPECT_EQ(waits[1].duration, milliseconds(7500));
  EXPECT_EQ(waits[1].channel, GuestVirtual(start_of(PipeRead) + 16));
  EXPECT_EQ(waits[2].duration, milliseconds(1000));
  EXPECT_EQ(waits[2].channel, std::nullopt);
  EXPECT_EQ(waits[3].duration, milliseconds(3000));
  EXPECT_EQ(waits[4].duration, std::nullopt);
}

}  // namespace
}  // namespace kvmprof::guest
