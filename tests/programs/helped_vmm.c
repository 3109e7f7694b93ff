// A VMM that has the host work for it in every way: in the guest, in its own code, in the thread of
// KVM's PIT, and in a vhost worker. It makes the file that it is given once all of them run.
#include <fcntl.h>
#include <linux/vhost.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bare_vm.h"

enum { kPitTicksPerMillisecond = 1193, kRateGenerator = 2, kSpins = 1000000 };

static _Alignas(16) char guest_stack[kPageSize];

static void spin(int count) {
  for (volatile int i = 0; i < count; i++) continue;
}

static void guest(void) {
  for (;;) {
    spin(2 * kSpins);
    __asm__ volatile("out %al, $0xf1");
  }
}

// The guest has no handlers, so the interrupts stay masked, and KVM must not wait for their end.
static void start_pit(int vm) {
  struct kvm_irqchip pic = {.chip_id = KVM_IRQCHIP_PIC_MASTER};
  CHECK(ioctl(vm, KVM_GET_IRQCHIP, &pic));
  pic.chip.pic.imr = 0xff;
  CHECK(ioctl(vm, KVM_SET_IRQCHIP, &pic));
  CHECK(ioctl(vm, KVM_CREATE_PIT2, &(struct kvm_pit_config){0}));
  CHECK(ioctl(vm, KVM_REINJECT_CONTROL, &(struct kvm_reinject_control){0}));
  struct kvm_pit_state2 pit;
  CHECK(ioctl(vm, KVM_GET_PIT2, &pit));
  pit.channels[0].mode = kRateGenerator;
  pit.channels[0].count = 2 * kPitTicksPerMillisecond;
  CHECK(ioctl(vm, KVM_SET_PIT2, &pit));
}

static void* kick_for_ever(void* kick) {
  while (eventfd_write(*(int*)kick, 1) == 0) usleep(2000);
  return NULL;
}

static void start_vhost(void) {
  static struct vhost_vring_file kick = {.index = 1};
  kick.fd = CHECK(eventfd(0, 0));
  const int device = CHECK(open("/dev/vhost-net", O_RDWR));
  CHECK(ioctl(device, VHOST_SET_OWNER));
  CHECK(ioctl(device, VHOST_SET_VRING_KICK, &kick));
  pthread_t thread;
  pthread_create(&thread, NULL, kick_for_ever, &kick.fd);
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const int kvm = CHECK(open("/dev/kvm", O_RDWR));
  const int vm = CHECK(ioctl(kvm, KVM_CREATE_VM, 0));
  map_own_image(vm);
  CHECK(ioctl(vm, KVM_CREATE_IRQCHIP, 0));
  start_pit(vm);
  start_vhost();
  const int vcpu = CHECK(ioctl(vm, KVM_CREATE_VCPU, 0));
  const struct kvm_run* run =
      (void*)CHECK(mmap(NULL, kPageSize, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu, 0));
  copy_cpuid(kvm, vcpu);
  set_registers(vcpu, 0, guest, guest_stack + sizeof guest_stack, NULL);
  for (int is_first = 1;; is_first = 0) {
    CHECK(ioctl(vcpu, KVM_RUN, 0));
    if (run->exit_reason != KVM_EXIT_IO) return 1;
    if (is_first) close(CHECK(creat(argv[1], 0644)));
    spin(kSpins);
  }
}
