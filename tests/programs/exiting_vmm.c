// A VMM whose guest has no OS, and exits a known number of times from known functions.
//
//   exiting_vmm WRITES [stay]      (link it with -static)
//
//   guest_write_port    writes to port 0x510 WRITES times
//   guest_read_port     reads port 0x511 7 times
//   guest_use_device    writes to address 0x30000000 5 times, and reads 0x30000008 3 times
//   guest_read_msr      reads MSR 0x1b twice
//
// Then the guest halts. That ends the program, or with "stay" leaves the vCPU asleep in KVM.
#include <fcntl.h>
#include <sys/mman.h>

#include "bare_vm.h"

static _Alignas(kPageSize) char guest_stack[4096];

__attribute__((noipa)) static void guest_write_port(long times) {
  while (times-- > 0) __asm__ volatile("outb %%al, %%dx" : : "a"(0), "d"(0x510));
}

__attribute__((noipa)) static void guest_read_port(void) {
  for (int i = 0; i < 7; i++) __asm__ volatile("inb %%dx, %%al" : : "d"(0x511) : "rax");
}

__attribute__((noipa)) static void guest_use_device(void) {
  volatile uint64_t* const device = (uint64_t*)0x30000000;
  for (int i = 0; i < 5; i++) device[0] = 1;
  for (int i = 0; i < 3; i++) (void)device[1];
}

__attribute__((noipa)) static void guest_read_msr(void) {
  for (int i = 0; i < 2; i++) __asm__ volatile("rdmsr" : : "c"(0x1b) : "rax", "rdx");
}

static void guest_main(long writes) {
  guest_write_port(writes);
  guest_read_port();
  guest_use_device();
  guest_read_msr();
  for (;;) __asm__ volatile("hlt");
}

int main(int argc, char** argv) {
  if (argc != 2 && argc != 3) {
    fputs("usage: exiting_vmm WRITES [stay]\n", stderr);
    return 2;
  }
  const int kvm = CHECK(open("/dev/kvm", O_RDWR));
  const int vm = CHECK(ioctl(kvm, KVM_CREATE_VM, 0));
  map_own_image(vm);
  // With its own interrupt controller, KVM keeps a halted vCPU to itself.
  if (argc == 3) CHECK(ioctl(vm, KVM_CREATE_IRQCHIP, 0));
  const int vcpu = CHECK(ioctl(vm, KVM_CREATE_VCPU, 0));
  const size_t run_size = CHECK(ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0));
  const struct kvm_run* run =
      (void*)CHECK(mmap(NULL, run_size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu, 0));
  copy_cpuid(kvm, vcpu);
  set_registers(vcpu, 0, guest_main, guest_stack + sizeof guest_stack, (void*)atol(argv[1]));

  do {
    CHECK(ioctl(vcpu, KVM_RUN, 0));
  } while (run->exit_reason == KVM_EXIT_IO || run->exit_reason == KVM_EXIT_MMIO);
  if (run->exit_reason == KVM_EXIT_HLT) return 0;
  fprintf(stderr, "the guest stopped with exit reason %u\n", run->exit_reason);
  return 1;
}
