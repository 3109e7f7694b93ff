// Sets up a VM whose guest has no OS and runs functions of the VMM at their host addresses.
#pragma once

#include <linux/kvm.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

enum { kPageSize = 4096, kEntries = 512, kMaxCpuidEntries = 256 };
enum { kPresentWritableUser = 0x7, kLargePage = 0x80, kLargePageShift = 21 };
enum { kCodeSegment = 11, kDataSegment = 3 };
static const uint64_t kCr0ProtectedPaging = 0x80000011;
static const uint64_t kCr4Pae = 0x20;
static const uint64_t kEferLongMode = 0x500;

extern char __executable_start[], _end[];
static _Alignas(kPageSize) uint64_t page_tables[3][kEntries];

static long checked(long result, const char* what) {
  if (result >= 0) return result;
  perror(what);
  exit(1);
}
#define CHECK(call) checked((long)(call), #call)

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

// KVM allows long mode only to a vCPU whose CPUID offers it.
static void copy_cpuid(int kvm, int vcpu) {
  struct kvm_cpuid2* cpuid = calloc(1, sizeof *cpuid + kMaxCpuidEntries * sizeof *cpuid->entries);
  cpuid->nent = kMaxCpuidEntries;
  CHECK(ioctl(kvm, KVM_GET_SUPPORTED_CPUID, cpuid));
  CHECK(ioctl(vcpu, KVM_SET_CPUID2, cpuid));
  free(cpuid);
}

static struct kvm_segment flat_segment(int index, int type, int ring) {
  return (struct kvm_segment){.limit = UINT32_MAX,
                              .selector = index << 3 | ring,
                              .type = type,
                              .present = 1,
                              .dpl = ring,
                              .s = 1,
                              .l = type == kCodeSegment,
                              .g = 1};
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
                                   .rflags = 2};
  CHECK(ioctl(vcpu, KVM_SET_REGS, &general));
}
