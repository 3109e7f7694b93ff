// A VMM whose guest has no OS and runs functions of this very program at their host addresses, as
// KVM's selftests do. The guest spends three times as long in guest_hot as in guest_warm.
//
//   guest_code_vmm RING SECONDS      (RING is 0 or 3; link it with -static)
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { kPageSize = 4096, kEntries = 512, kMaxCpuidEntries = 256 };
enum { kPresentWritableUser = 0x7, kLargePage = 0x80, kLargePageShift = 21 };
enum { kCodeSegment = 11, kDataSegment = 3 };
static const uint64_t kCr0ProtectedPaging = 0x80000011;
static const uint64_t kCr4Pae = 0x20;
static const uint64_t kEferLongMode = 0x500;

extern char __executable_start[], _end[];
static _Alignas(kPageSize) uint64_t page_tables[3][kEntries];
static _Alignas(16) char guest_stack[16384];
static volatile unsigned long sink;

// Aligned alike, so that a turn of either loop costs the same.
__attribute__((noipa, aligned(64))) static void guest_hot(void) {
  for (int i = 0; i < 300000; i++) sink++;
}

__attribute__((noipa, aligned(64))) static void guest_warm(void) {
  for (int i = 0; i < 100000; i++) sink++;
}

static void guest_main(void) {
  for (;;) {
    guest_hot();
    guest_warm();
  }
}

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

static void set_registers(int vcpu, int ring) {
  struct kvm_sregs special;
  CHECK(ioctl(vcpu, KVM_GET_SREGS, &special));
  special.cs = flat_segment(1, kCodeSegment, ring);
  special.ds = special.es = special.ss = flat_segment(2, kDataSegment, ring);
  special.cr0 = kCr0ProtectedPaging;
  special.cr3 = (uint64_t)page_tables[0];
  special.cr4 = kCr4Pae;
  special.efer = kEferLongMode;
  CHECK(ioctl(vcpu, KVM_SET_SREGS, &special));

  const struct kvm_regs general = {.rip = (uint64_t)guest_main,
                                   .rsp = (uint64_t)guest_stack + sizeof guest_stack - 8,
                                   .rflags = 2};
  CHECK(ioctl(vcpu, KVM_SET_REGS, &general));
}

static void finish(int signal_number) {
  (void)signal_number;
  _exit(0);
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("usage: guest_code_vmm RING SECONDS\n", stderr);
    return 2;
  }
  const int kvm = CHECK(open("/dev/kvm", O_RDWR));
  const int vm = CHECK(ioctl(kvm, KVM_CREATE_VM, 0));
  map_own_image(vm);
  const int vcpu = CHECK(ioctl(vm, KVM_CREATE_VCPU, 0));
  const size_t run_size = CHECK(ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0));
  const struct kvm_run* run =
      (void*)CHECK(mmap(NULL, run_size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu, 0));
  copy_cpuid(kvm, vcpu);
  set_registers(vcpu, atoi(argv[1]));

  signal(SIGALRM, finish);
  alarm(atoi(argv[2]));
  while (ioctl(vcpu, KVM_RUN, 0) < 0 && errno == EINTR) continue;
  fprintf(stderr, "the guest stopped with exit reason %u\n", run->exit_reason);
  return 1;
}
