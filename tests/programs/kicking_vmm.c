// A VMM whose guest has no OS, and kicks a device at address 0x30000000 as a virtio driver does.
// KVM serves those writes by itself, where it can without decoding the instruction.
//
//   kicking_vmm KICKS      (link it with -static)
#include <fcntl.h>
#include <sys/eventfd.h>

#include "bare_vm.h"

enum { kDoorbell = 0x30000000 };
static _Alignas(kPageSize) char guest_stack[4096];

static void guest_main(long kicks) {
  while (kicks-- > 0) *(volatile uint16_t*)kDoorbell = 0;
  for (;;) __asm__ volatile("hlt");
}

int main(int argc, char** argv) {
  if (argc != 2) {
    fputs("usage: kicking_vmm KICKS\n", stderr);
    return 2;
  }
  const int kvm = CHECK(open("/dev/kvm", O_RDWR));
  const int vm = CHECK(ioctl(kvm, KVM_CREATE_VM, 0));
  map_own_image(vm);
  // A length of zero matches any write, which is what lets KVM leave it undecoded.
  const struct kvm_ioeventfd doorbell = {.addr = kDoorbell, .fd = CHECK(eventfd(0, EFD_NONBLOCK))};
  CHECK(ioctl(vm, KVM_IOEVENTFD, &doorbell));
  const int vcpu = CHECK(ioctl(vm, KVM_CREATE_VCPU, 0));
  copy_cpuid(kvm, vcpu);
  const long kicks = atol(argv[1]);
  set_registers(vcpu, 0, guest_main, guest_stack + sizeof guest_stack, (void*)kicks);

  CHECK(ioctl(vcpu, KVM_RUN, 0));
  eventfd_t received = 0;
  CHECK(eventfd_read(doorbell.fd, &received));
  return received != (eventfd_t)kicks;
}
