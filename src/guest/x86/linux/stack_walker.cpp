#include "kvmprof/guest/x86/linux/stack_walker.h"

#include "x86/linux/kernel_recognizer.h"
#include "x86/linux/switch_frame.h"
#include "x86/linux/syscall_stack.h"
#include "x86/linux/task_tracker.h"
#include "x86/mmu/held_mm.h"

namespace kvmprof::guest {
namespace {

constexpr uint8_t kUserRing = 3;

unwind::X86Registers registers_of(const VcpuState& vcpu) {
  using enum VcpuState::Register;
  // In the order of their DWARF numbers.
  static constexpr std::array kOrder64 = {Ax, Dx, Cx,  Bx,  Si,  Di,  Bp,  Sp,
                                          R8, R9, R10, R11, R12, R13, R14, R15};
  static constexpr std::array kOrder32 = {Ax, Cx, Dx, Bx, Sp, Bp, Si, Di};
  const bool is_wide = vcpu.long_mode && vcpu.code_is_64_bit;
  unwind::X86Registers registers(is_wide ? unwind::X86Registers::kAbi64
                                         : unwind::X86Registers::kAbi32);
  for (size_t number = 0; number < registers.abi().ip; ++number) {
    registers.set(number, vcpu.registers[is_wide ? kOrder64[number] : kOrder32[number]]);
  }
  registers.set(registers.abi().ip, vcpu.ip);
  return registers;
}

unwind::LinuxUnwind linux_unwind(GuestUnwind method) {
  if (method == GuestUnwind::Orc) return unwind::LinuxUnwind::Orc;
  return method == GuestUnwind::Scan ? unwind::LinuxUnwind::Scan
                                     : unwind::LinuxUnwind::FramePointers;
}

// Gives the registers with which the task entered the kernel.
std::optional<unwind::X86Registers> walk_kernel(HeldMemory& memory, const LinuxCode& code,
                                                const VcpuState& vcpu, size_t max_frames,
                                                GuestStack& stack) {
  HeldKernelMm kernel(memory, code);
  unwind::LinuxStackEnd end =
      unwind::walk_linux_stack(linux_unwind(code.method()), registers_of(vcpu), kernel,
                               code.entry_code(), max_frames, stack.kernel);
  stack.stop = end.stop;
  if (end.user && end.user->sp() == 0 && code.entry_code().syscall.contains(vcpu.ip)) {
    if (const auto sp = find_parked_user_sp(kernel, vcpu)) end.user->set(end.user->abi().sp, *sp);
  }
  return end.user;
}

void walk_user(HeldMemory& memory, const PageTables& tables, const unwind::X86Registers& registers,
               size_t max_frames, GuestStack& stack) {
  HeldMm user(memory, tables, HeldMm::Pages::LinuxUser);
  if (!stack.kernel.empty() && !user.is_code(registers.ip())) return;
  stack.user_registers = registers;
  const unwind::StopReason stop =
      unwind::walk_frame_pointers(registers, user, max_frames - stack.kernel.size(), stack.user);
  if (stack.stop == unwind::StopReason::Complete) stack.stop = stop;
}

void walk_unknown_os(HeldMemory& memory, GuestUnwind method, const VcpuState& vcpu,
                     size_t max_frames, GuestStack& stack) {
  const unwind::X86Registers registers = registers_of(vcpu);
  const bool in_user_mode = vcpu.privilege == kUserRing;
  if (in_user_mode) stack.user_registers = registers;
  std::vector<uint64_t>& addresses = in_user_mode ? stack.user : stack.kernel;
  HeldMm mm(memory, PageTables::of(vcpu), in_user_mode ? HeldMm::Pages::User : HeldMm::Pages::All);
  const uint64_t page_end = align_up(registers.sp() + 1, kGuestPageSize);
  stack.stop = method == GuestUnwind::Scan
                   ? unwind::scan_stack(registers, page_end, mm, max_frames, addresses)
                   : unwind::walk_frame_pointers(registers, mm, max_frames, addresses);
}

}  // namespace

GuestUnwindPlan::GuestUnwindPlan(std::shared_ptr<const PhysicalMemory> memory,
                                 std::shared_ptr<const LinuxKernel> kernel,
                                 const GuestModules& modules, GuestUnwind choice,
                                 const GuestUnwindPlan* earlier)
    : memory_(std::move(memory)), method_(choice) {
  if (kernel != nullptr) {
    linux_ = std::make_unique<const LinuxCode>(
        std::move(kernel), modules, choice, earlier != nullptr ? earlier->linux_.get() : nullptr);
    method_ = linux_->method();
  } else if (choice != GuestUnwind::FramePointers && choice != GuestUnwind::Scan) {
    fail("no Linux kernel was found in the guest; for another OS use --guest-unwind fp or scan");
  }
}

GuestUnwindPlan::~GuestUnwindPlan() = default;

GuestStackWalker::GuestStackWalker(size_t copy_size)
    : copy_size_(copy_size),
      memory_(std::make_unique<HeldMemory>()),
      recognizer_(std::make_unique<KernelRecognizer>()),
      tasks_(std::make_unique<TaskTracker>()) {}

GuestStackWalker::~GuestStackWalker() = default;

void GuestStackWalker::walk(const GuestPlans& plans, const VcpuState& vcpu, size_t max_frames,
                            GuestStack& stack) {
  const LinuxKernel* kernel = plans.tasks ? plans.tasks->kernel.get() : nullptr;
  if (plans.stacks && plans.stacks->linux_) kernel = &plans.stacks->linux_->kernel();

  const uint64_t stack_page = vcpu.registers[VcpuState::Sp] / kGuestPageSize;
  begin(kernel != nullptr ? *kernel->memory : *plans.stacks->memory_,
        stack_page ^ std::rotl(PageTables::of(vcpu).root.value, 20), stack);
  if (kernel != nullptr) {
    walk_linux(plans, *kernel, vcpu, max_frames, stack);
  } else {
    walk_unknown_os(*memory_, plans.stacks->method_, vcpu, max_frames, stack);
  }
  end(stack);
}

void GuestStackWalker::walk(const GuestPlans& plans, const SwitchFrame& frame, GuestVirtual task,
                            size_t max_frames, GuestStack& stack) {
  const LinuxCode& code = *plans.stacks->linux_;
  begin(*code.kernel().memory, task.value, stack);
  if (plans.tasks) stack.task = tasks_->enter_waiting_task(*memory_, task, plans.tasks);
  StructReader reader(*memory_, code.kernel());
  HeldKernelMm kernel(*memory_, code);
  const std::optional<unwind::X86Registers> registers = frame.registers_of(task, reader);
  if (!registers || !kernel.is_code(registers->ip())) {
    stack.stop = registers ? unwind::StopReason::UnmappedCode : unwind::StopReason::Unreadable;
    return end(stack);
  }
  const auto [stop, user] = unwind::walk_linux_stack(
      linux_unwind(code.method()), *registers, kernel, code.entry_code(), max_frames, stack.kernel);
  stack.stop = stop;
  if (user && tasks_->own_tables()) add_user_stack(*tasks_->own_tables(), *user, max_frames, stack);
  end(stack);
}

void GuestStackWalker::begin(const PhysicalMemory& memory, uint64_t situation, GuestStack& stack) {
  stack.kernel.clear();
  stack.user.clear();
  stack = {.kernel = std::move(stack.kernel), .user = std::move(stack.user)};
  tasks_->forget_task();
  memory_->begin(memory, situation);
}

void GuestStackWalker::end(const GuestStack& stack) {
  // Last, so that it takes no reads from the stack.
  if (stack.task) tasks_->note_cgroup();
  memory_->end();
}

void GuestStackWalker::walk_linux(const GuestPlans& plans, const LinuxKernel& kernel,
                                  const VcpuState& vcpu, size_t max_frames, GuestStack& stack) {
  const unwind::X86Registers registers = registers_of(vcpu);
  const bool in_user_mode = vcpu.privilege == kUserRing;
  if (!recognizer_->runs(*memory_, kernel.tables, vcpu) ||
      (!in_user_mode && registers.abi().word_size != kernel.word_size)) {
    stack.stop = unwind::StopReason::UnmappedCode;
    return;
  }
  if (plans.tasks) stack.task = tasks_->find_task(*memory_, vcpu, plans.tasks);

  std::optional<unwind::X86Registers> user;
  if (!plans.stacks) {
    (in_user_mode ? stack.user : stack.kernel).push_back(vcpu.ip);
  } else if (in_user_mode) {
    user = registers;
  } else {
    user = walk_kernel(*memory_, *plans.stacks->linux_, vcpu, max_frames, stack);
  }
  if (user) return add_user_stack(PageTables::of(vcpu), *user, max_frames, stack);
  memory_->allow_more_reads();
  if (!stack.user.empty()) tasks_->look_up(vcpu.ip);
}

void GuestStackWalker::add_user_stack(const PageTables& tables, const unwind::X86Registers& user,
                                      size_t max_frames, GuestStack& stack) {
  if (copy_size_ > 0 && tasks_->has_mm()) return copy_user_stack(tables, user, stack);
  walk_user(*memory_, tables, user, max_frames, stack);
  memory_->allow_more_reads();
  for (const uint64_t address : stack.user) tasks_->look_up(address);
}

void GuestStackWalker::copy_user_stack(const PageTables& tables, const unwind::X86Registers& user,
                                       GuestStack& stack) {
  // A worker of io_uring has a user space, and zeros for registers.
  if (user.ip() == 0 && user.sp() == 0) return;
  copy_.clear();
  HeldMm(*memory_, tables, HeldMm::Pages::LinuxUser).copy(user.sp(), copy_size_, copy_);
  stack.user_registers = user;
  stack.user_copy = copy_;
  memory_->allow_more_reads();
  tasks_->look_up_copy({user.ip(), user.sp(), copy_, user.abi().word_size});
  stack.copy_lacks_page =
      copy_.size() < copy_size_ && tasks_->is_one_vma({user.sp(), user.sp() + copy_.size() + 1});
}

std::string_view GuestStackWalker::cgroup_path() { return tasks_->cgroup_path(); }

SampledMm GuestStackWalker::account_for_code(uint64_t time) {
  return tasks_->account_for_code(copy_size_ > 0, time);
}

}  // namespace kvmprof::guest
