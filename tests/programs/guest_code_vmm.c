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

#include "bare_vm.h"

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
  set_registers(vcpu, atoi(argv[1]), guest_main, guest_stack + sizeof guest_stack, NULL);

  signal(SIGALRM, finish);
  alarm(atoi(argv[2]));
  while (ioctl(vcpu, KVM_RUN, 0) < 0 && errno == EINTR) continue;
  fprintf(stderr, "the guest stopped with exit reason %u\n", run->exit_reason);
  return 1;
}
