// A VMM whose guest has no OS and runs functions of this very program at their host addresses, as
// KVM's selftests do. The guest spends three times as long in guest_hot as in guest_warm.
//
//   guest_code_vmm RING SECONDS [MODE]      (link it with -static)
//
// RING is 0 or 3. With a MODE, which is flat, paged or pae, the guest runs 32-bit code instead.
//
//   guest_main > guest_round > guest_hot, guest_warm
//   guest_main32 > guest_round32 > guest_hot32
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bare_vm.h"

static _Alignas(kPageSize) char guest_stack[16384];
static volatile unsigned long sink;

// Aligned alike, so that a turn of either loop costs the same. A local in memory gives each a
// frame.
__attribute__((noipa, aligned(64))) static void guest_hot(void) {
  volatile int step = 1;
  for (int i = 0; i < 300000; i++) sink += step;
}

__attribute__((noipa, aligned(64))) static void guest_warm(void) {
  volatile int step = 1;
  for (int i = 0; i < 100000; i++) sink += step;
}

__attribute__((noipa)) static void guest_round(void) {
  guest_hot();
  guest_warm();
  sink++;
}

static void guest_main(void) {
  for (;;) guest_round();
}

#define FUNCTION_32(name, body)                                                            \
  __asm__(".text; .code32; .type " #name ", @function\n" #name                             \
          ": push %ebp; mov %esp, %ebp; " body "; leave; ret; .size " #name ", . - " #name \
          "; .code64")
FUNCTION_32(guest_hot32, "mov $300000, %ecx; 1: dec %ecx; jnz 1b");
FUNCTION_32(guest_round32, "push $guest_hot32; call guest_hot32");
FUNCTION_32(guest_main32, "1: call guest_round32; jmp 1b");
void guest_main32(void);

// Changes the page tables and the registers that were set up for 64-bit code.
static void enter_32_bit_mode(int vcpu, const char* mode) {
  enum { kPresent = 0x1, kLargePageShift32 = 22, kCr0Protected = 0x11, kCr4LargePages = 0x10 };
  struct kvm_sregs special;
  CHECK(ioctl(vcpu, KVM_GET_SREGS, &special));
  special.efer = special.cs.l = 0;
  special.cs.db = special.ss.db = 1;
  if (strcmp(mode, "pae") == 0) {
    page_tables[0][0] = (uint64_t)page_tables[2] | kPresent;
  } else if (strcmp(mode, "paged") == 0) {
    special.cr4 = kCr4LargePages;
    for (uint32_t i = 0; i < kEntries; i++) {
      const uint32_t entry = i << kLargePageShift32 | kLargePage | kPresentWritableUser;
      memcpy((char*)page_tables + i * sizeof entry, &entry, sizeof entry);
    }
  } else {
    special.cr0 = kCr0Protected;
  }
  CHECK(ioctl(vcpu, KVM_SET_SREGS, &special));
}

static void finish(int signal_number) {
  (void)signal_number;
  _exit(0);
}

int main(int argc, char** argv) {
  if (argc != 3 && argc != 4) {
    fputs("usage: guest_code_vmm RING SECONDS [flat|paged|pae]\n", stderr);
    return 2;
  }
  const char* const mode = argv[3];
  const int kvm = CHECK(open("/dev/kvm", O_RDWR));
  const int vm = CHECK(ioctl(kvm, KVM_CREATE_VM, 0));
  map_own_image(vm);
  const int vcpu = CHECK(ioctl(vm, KVM_CREATE_VCPU, 0));
  const size_t run_size = CHECK(ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0));
  const struct kvm_run* run =
      (void*)CHECK(mmap(NULL, run_size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu, 0));
  copy_cpuid(kvm, vcpu);
  set_registers(vcpu, atoi(argv[1]), mode ? guest_main32 : guest_main,
                guest_stack + sizeof guest_stack, NULL);
  if (mode) enter_32_bit_mode(vcpu, mode);

  signal(SIGALRM, finish);
  alarm(atoi(argv[2]));
  while (ioctl(vcpu, KVM_RUN, 0) < 0 && errno == EINTR) continue;
  fprintf(stderr, "the guest stopped with exit reason %u\n", run->exit_reason);
  return 1;
}
