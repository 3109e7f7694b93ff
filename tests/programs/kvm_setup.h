// What every VMM among these programs needs to set up a vCPU.
#pragma once

#include <linux/kvm.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

enum { kMaxCpuidEntries = 256 };
enum { kCodeSegment = 11, kDataSegment = 3 };
// Without this bit of CPUID, Linux ignores KVM's clock, and in an emulator fails to time its own.
static const uint32_t kUnderHypervisor = UINT32_C(1) << 31;

static long checked(long result, const char* what) {
  if (result >= 0) return result;
  perror(what);
  exit(1);
}
#define CHECK(call) checked((long)(call), #call)

// KVM allows long mode only to a vCPU whose CPUID offers it.
static void copy_cpuid(int kvm, int vcpu) {
  struct kvm_cpuid2* cpuid = calloc(1, sizeof *cpuid + kMaxCpuidEntries * sizeof *cpuid->entries);
  cpuid->nent = kMaxCpuidEntries;
  CHECK(ioctl(kvm, KVM_GET_SUPPORTED_CPUID, cpuid));
  for (uint32_t i = 0; i < cpuid->nent; i++) {
    if (cpuid->entries[i].function == 1) cpuid->entries[i].ecx |= kUnderHypervisor;
  }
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
