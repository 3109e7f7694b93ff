// A VMM of one thread whose guest has no OS and is halted, so that hundreds fit on a small host.
// Each SIGUSR1 sets it to work in guest_main > guest_round > guest_leaf, or halts it again.
//
//   resting_vmm      (link it with -static)
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>

#include "bare_vm.h"

static _Alignas(kPageSize) char guest_stack[kPageSize];
static volatile sig_atomic_t works;

__attribute__((noipa)) static void guest_leaf(void) {
  for (volatile int i = 0; i < 20000; i++) continue;
}

__attribute__((noipa)) static void guest_round(void) {
  guest_leaf();
  if (!works) __asm__ volatile("hlt");
}

static void guest_main(void) {
  for (;;) guest_round();
}

static void toggle(int number) {
  (void)number;
  works = !works;
}

int main(void) {
  signal(SIGUSR1, toggle);
  const int kvm = CHECK(open("/dev/kvm", O_RDWR | O_CLOEXEC));
  const int vm = CHECK(ioctl(kvm, KVM_CREATE_VM, 0));
  // With an interrupt controller of KVM's own, a halted vCPU sleeps within KVM_RUN.
  CHECK(ioctl(vm, KVM_CREATE_IRQCHIP, 0));
  map_own_image(vm);
  const int vcpu = CHECK(ioctl(vm, KVM_CREATE_VCPU, 0));
  CHECK(mmap(NULL, kPageSize, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu, 0));
  copy_cpuid(kvm, vcpu);
  set_registers(vcpu, 0, guest_main, guest_stack + sizeof guest_stack, NULL);
  const struct kvm_mp_state runnable = {KVM_MP_STATE_RUNNABLE};
  while (ioctl(vcpu, KVM_RUN, 0) < 0 && errno == EINTR) {
    if (works) CHECK(ioctl(vcpu, KVM_SET_MP_STATE, &runnable));
  }
  fputs("the vCPU has stopped\n", stderr);
  return 1;
}
