#pragma once

#include <array>
#include <cstdint>

namespace kvmprof::guest {

// The registers of a stopped vCPU, from KVM or from a memory dump.
struct VcpuState {
  enum Register : uint8_t { Ax, Bx, Cx, Dx, Si, Di, Sp, Bp, R8, R9, R10, R11, R12, R13, R14, R15 };

  bool in_kernel() const { return privilege == 0; }
  // The instruction for which the guest left, such as a wrmsr, may be sampled and then emulated
  // before the vCPU stops, which leaves the stack as it was. No instruction is longer than 15
  // bytes.
  bool stopped_at(uint64_t sampled_ip) const { return ip - sampled_ip <= 15; }

  std::array<uint64_t, 16> registers{};
  uint64_t ip = 0;
  uint64_t cr0 = 0;
  uint64_t cr3 = 0;
  uint64_t cr4 = 0;
  uint64_t fs_base = 0;
  uint64_t gs_base = 0;
  uint64_t gdt_base = 0;
  uint64_t idt_base = 0;
  bool long_mode = false;         // EFER.LMA
  bool code_is_64_bit = false;    // CS.L
  bool takes_interrupts = false;  // RFLAGS.IF
  uint8_t privilege = 0;          // 0 to 3
};

}  // namespace kvmprof::guest
