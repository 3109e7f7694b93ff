// Sets up a VM whose guest has no OS and runs functions of the VMM at their host addresses.
#pragma once

#include "kvm_setup.h"

enum { kPageSize = 4096, kEntries = 512 };
enum { kPresentWritableUser = 0x7, kLargePage = 0x80, kLargePageShift = 21 };
static const uint64_t kCr0ProtectedPaging = 0x80000011;
// With interrupts off, Bochs never leaves a guest for those of the host.
static const uint64_t kInterruptsOn = 0x202;
static const uint64_t kCr4Pae = 0x20;
static const uint64_t kEferLongMode = 0x500;

extern char __executable_start[], _end[];
static _Alignas(kPageSize) uint64_t page_tables[3][kEntries];

// Guest-virtual, guest-physical and host addresses are all the same.
static void map_own_image(int vm) {
  const uint64_t start = (uint64_t)__executable_start;
  const uint64_t end = ((uint64_t)_end + kPageSize - 1) / kPageSize * kPageSize;
  const struct kvm_userspace_memory_region image = {
      .guest_phys_addr = start, .memory_size = end - start, .userspace_addr = start};
  CHECK(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &image));

  page_tables[0][0] = (uint64_t)page_tables[1] | kPresentWritableUser;
  page_tables[1][0] = (uint64_t)page_tables[2] | kPresentWritableUser;
  for (uint64_t i = 0; i < kEntries; i++) {
    page_tables[2][i] = i << kLargePageShift | kLargePage | kPresentWritableUser;
  }
}

static void set_registers(int vcpu, int ring, void (*entry)(), char* stack_end, void* argument) {
  struct kvm_sregs special;
  CHECK(ioctl(vcpu, KVM_GET_SREGS, &special));
  special.cs = flat_segment(1, kCodeSegment, ring);
  special.ds = special.es = special.ss = flat_segment(2, kDataSegment, ring);
  special.cr0 = kCr0ProtectedPaging;
  special.cr3 = (uint64_t)page_tables[0];
  special.cr4 = kCr4Pae;
  special.efer = kEferLongMode;
  CHECK(ioctl(vcpu, KVM_SET_SREGS, &special));

  const struct kvm_regs general = {.rip = (uint64_t)entry,
                                   .rdi = (uint64_t)argument,
                                   .rsp = (uint64_t)stack_end - 8,
                                   .rflags = kInterruptsOn};
  CHECK(ioctl(vcpu, KVM_SET_REGS, &general));
}
