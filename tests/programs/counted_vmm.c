// A VMM that holds its vCPU's statistics open, as QEMU does. For each line on its standard input,
// the guest writes to a port 500 times and halts, and the VMM answers with a line.
//
//   counted_vmm [--name=NAME]      (link it with -static)
#include <fcntl.h>
#include <sys/mman.h>

#include "bare_vm.h"

static _Alignas(kPageSize) char guest_stack[4096];

static void guest_main(void) {
  for (;;) {
    for (int i = 0; i < 500; i++) __asm__ volatile("outb %%al, %%dx" : : "a"(0), "d"(0x510));
    __asm__ volatile("hlt");
  }
}

int main(void) {
  const int kvm = CHECK(open("/dev/kvm", O_RDWR));
  const int vm = CHECK(ioctl(kvm, KVM_CREATE_VM, 0));
  map_own_image(vm);
  const int vcpu = CHECK(ioctl(vm, KVM_CREATE_VCPU, 0));
  CHECK(ioctl(vcpu, KVM_GET_STATS_FD, 0));
  const size_t run_size = CHECK(ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0));
  const struct kvm_run* run =
      (void*)CHECK(mmap(NULL, run_size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu, 0));
  copy_cpuid(kvm, vcpu);
  set_registers(vcpu, 0, guest_main, guest_stack + sizeof guest_stack, NULL);

  while (getchar() == '\n') {
    do {
      CHECK(ioctl(vcpu, KVM_RUN, 0));
    } while (run->exit_reason == KVM_EXIT_IO);
    if (run->exit_reason != KVM_EXIT_HLT) return 1;
    puts("halted");
    fflush(stdout);
  }
  return 0;
}
