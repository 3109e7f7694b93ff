#include "x86/linux/syscall_stack.h"

namespace kvmprof::guest {
namespace {

constexpr uint64_t kTssDescriptor = 64;  // in Linux's GDT
constexpr uint64_t kTssSp0 = 4;
constexpr uint64_t kTssSp2 = 20;
// The bits that the two pgds of an isolated pair have in common.
constexpr uint64_t kTablePair = 0x000f'ffff'ffff'e000;

std::optional<uint64_t> find_tss(unwind::Memory& kernel, const VcpuState& vcpu) {
  const std::optional<uint64_t> low = kernel.read(vcpu.gdt_base + kTssDescriptor, 8);
  const std::optional<uint64_t> high = kernel.read(vcpu.gdt_base + kTssDescriptor + 8, 4);
  if (!low || !high) return std::nullopt;
  return (*low >> 16 & 0xff'ffff) | (*low >> 56 << 24) | (*high << 32);
}

}  // namespace

std::optional<uint64_t> find_parked_user_sp(unwind::Memory& kernel, const VcpuState& vcpu) {
  const std::optional<uint64_t> tss = find_tss(kernel, vcpu);
  if (!tss) return std::nullopt;
  const uint64_t sp = vcpu.registers[VcpuState::Sp];
  // On the way in the user's sp waits in a slot that Linux does not use, while sp holds the new
  // CR3.
  if (((sp ^ vcpu.cr3) & kTablePair) == 0) return kernel.read(*tss + kTssSp2, 8);
  // On the way out the user's sp is the first word on the CPU's entry stack, before rdi and perhaps
  // rax.
  const std::optional<uint64_t> top = kernel.read(*tss + kTssSp0, 8);
  if (!top || sp >= *top || sp < *top - 24) return std::nullopt;
  return kernel.read(*top - 8, 8);
}

}  // namespace kvmprof::guest
