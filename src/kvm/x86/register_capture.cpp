#include "x86/register_capture.h"

#include <linux/kvm.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

#include <cerrno>
#include <cstddef>

#include "kvmprof/base/bytes.h"

namespace kvmprof::kvm {
namespace {

constexpr uint64_t kNeededRequests = KVM_SYNC_X86_REGS | KVM_SYNC_X86_SREGS;
constexpr size_t kRequestsOffset = offsetof(kvm_run, kvm_valid_regs);
constexpr uint16_t kRanNestedGuest = 1 << 2;  // in kvm_run::flags, since Linux 6.11
constexpr uint64_t kInterruptFlag = 1 << 9;
constexpr uint64_t kProtectedMode = 1;         // in CR0
constexpr uint64_t kLongModeActive = 1 << 10;  // in EFER

// The kernel's own error numbers, which only a tracer sees, run from the first to the last.
constexpr long kRestartIfAllowed = 512;
constexpr long kRestartUnlessHandled = 514;
constexpr long kRestartThroughBlock = 516;

bool transfer(decltype(process_vm_readv) call, int pid, VmmAddress address, MutableBytes bytes) {
  const iovec local{.iov_base = bytes.data(), .iov_len = bytes.size()};
  const iovec remote{.iov_base = std::bit_cast<void*>(address.value), .iov_len = bytes.size()};
  return call(pid, &local, 1, &remote, 1, 0) == static_cast<ssize_t>(bytes.size());
}

guest::VcpuState state_of(const kvm_regs& general, const kvm_sregs& special) {
  const bool is_protected = (special.cr0 & kProtectedMode) != 0;
  guest::VcpuState state;
  state.registers = {general.rax, general.rbx, general.rcx, general.rdx, general.rsi, general.rdi,
                     general.rsp, general.rbp, general.r8,  general.r9,  general.r10, general.r11,
                     general.r12, general.r13, general.r14, general.r15};
  state.ip = general.rip;
  state.cr0 = special.cr0;
  state.cr3 = special.cr3;
  state.cr4 = special.cr4;
  state.fs_base = special.fs.base;
  state.gs_base = special.gs.base;
  state.gdt_base = special.gdt.base;
  state.idt_base = special.idt.base;
  state.long_mode = (special.efer & kLongModeActive) != 0;
  state.code_is_64_bit = special.cs.l != 0;
  state.takes_interrupts = (general.rflags & kInterruptFlag) != 0;
  state.privilege = is_protected ? special.cs.selector & 3 : 0;
  return state;
}

// Nothing unless the thread entered the kernel by a system call.
std::optional<user_regs_struct> registers_of_call(int tid) {
  user_regs_struct registers{};
  if (ptrace(PTRACE_GETREGS, tid, 0L, &registers) != 0) return std::nullopt;
  if (static_cast<long>(registers.orig_rax) < 0) return std::nullopt;
  return registers;
}

long error_of(const user_regs_struct& call) { return static_cast<long>(-call.rax); }

}  // namespace

std::optional<uint64_t> RunPage::requests() const {
  uint64_t bits = 0;
  const VmmAddress field = address_ + kRequestsOffset;
  if (!transfer(process_vm_readv, pid_, field, mutable_bytes_of(bits))) return std::nullopt;
  return bits;
}

bool RunPage::set_requests(uint64_t bits) const {
  return transfer(process_vm_writev, pid_, address_ + kRequestsOffset, mutable_bytes_of(bits));
}

std::optional<uint64_t> RunPage::missing_requests() const {
  const std::optional<uint64_t> present = requests();
  return present ? std::optional(kNeededRequests & ~*present) : std::nullopt;
}

bool RunPage::add_requests(uint64_t bits) const {
  const std::optional<uint64_t> present = requests();
  return present && set_requests(*present | bits);
}

void RunPage::withdraw_requests(uint64_t bits) const {
  if (const std::optional<uint64_t> present = requests()) set_requests(*present & ~bits);
}

std::optional<guest::VcpuState> RunPage::registers() const {
  constexpr size_t kUsedSize = offsetof(kvm_run, s) + offsetof(kvm_sync_regs, events);
  kvm_run run;  // NOLINT(*-member-init): the read fills what is used
  if (!transfer(process_vm_readv, pid_, address_, mutable_bytes_of(run).first(kUsedSize))) {
    return std::nullopt;
  }
  if ((run.kvm_valid_regs & kNeededRequests) != kNeededRequests) return std::nullopt;
  if ((run.flags & kRanNestedGuest) != 0) return std::nullopt;
  return state_of(run.s.regs.regs, run.s.regs.sregs);
}

StoppedCall stopped_call(int tid) {
  const std::optional<user_regs_struct> call = registers_of_call(tid);
  if (!call) return {};
  const long error = error_of(*call);
  const bool ran_vcpu = call->orig_rax == SYS_ioctl && static_cast<uint32_t>(call->rsi) == KVM_RUN;
  return {.vcpu_fd = ran_vcpu ? std::optional(static_cast<int>(call->rdi)) : std::nullopt,
          .was_waiting =
              error == EINTR || (error >= kRestartIfAllowed && error <= kRestartThroughBlock)};
}

void avoid_restart_syscall(int tid) {
  const std::optional<user_regs_struct> call = registers_of_call(tid);
  if (call && error_of(*call) == kRestartThroughBlock) {
    ptrace(PTRACE_POKEUSER, tid, offsetof(user_regs_struct, rax), -kRestartUnlessHandled);
  }
}

}  // namespace kvmprof::kvm
