// The least VMM that boots Linux, with its RAM mapped as crosvm maps it: each range of guest
// addresses by itself and in rising order, all from one memfd.
//
//   linux_vmm MEBIBYTES BZIMAGE INITRAMFS KERNEL_ARGUMENTS
//
// The command line is like no other VMM's, so it tells nothing of the RAM. The only device is a
// serial port without interrupts, which is enough for earlycon=uart8250,io,0x3f8 and goes to
// stdout.
#define _GNU_SOURCE
#include <asm/bootparam.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kvm_setup.h"

enum { kKiB = 1 << 10, kMiB = 1 << 20 };
enum { kBootParams = 0x7000, kArguments = 0x20000, kKernel = kMiB, kInitramfs = 160 * kMiB };
enum { kSerialData = 0x3f8, kSerialStatus = 0x3fd, kReadyToSend = 0x60 };
static const uint64_t kHoleStart = UINT64_C(3328) * kMiB;
static const uint64_t kHoleEnd = UINT64_C(4096) * kMiB;

struct Ram {
  int file;
  uint64_t size;
  struct boot_e820_entry parts[4];
  int part_count;
};

static void add_part(int vm, struct Ram* ram, uint64_t start, uint64_t end, bool is_usable) {
  const uint64_t size = end - start;
  CHECK(ftruncate(ram->file, ram->size + size));
  const struct kvm_userspace_memory_region region = {
      .slot = ram->part_count,
      .guest_phys_addr = start,
      .memory_size = size,
      .userspace_addr =
          CHECK(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, ram->file, ram->size))};
  CHECK(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region));
  enum { kUsable = 1, kReserved = 2 };
  ram->parts[ram->part_count++] =
      (struct boot_e820_entry){start, size, is_usable ? kUsable : kReserved};
  ram->size += size;
}

static struct Ram make_ram(int vm, uint64_t size) {
  struct Ram ram = {.file = CHECK(memfd_create("guest", 0))};
  add_part(vm, &ram, 0, 640 * kKiB, true);
  add_part(vm, &ram, 640 * kKiB, kMiB, false);
  add_part(vm, &ram, kMiB, size < kHoleStart ? size : kHoleStart, true);
  if (size > kHoleStart) add_part(vm, &ram, kHoleEnd, kHoleEnd + size - kHoleStart, true);
  return ram;
}

// Below the hole, a guest address is an offset in the file. Returns how much was copied.
static uint32_t load(const struct Ram* ram, uint64_t address, int file, uint64_t offset) {
  static char buffer[kMiB];
  for (uint32_t done = 0;;) {
    const long count = CHECK(pread(file, buffer, sizeof buffer, offset + done));
    if (count == 0) return done;
    done += CHECK(pwrite(ram->file, buffer, count, address + done));
  }
}

// See "32-bit Boot Protocol" in the kernel's Documentation/arch/x86/boot.rst.
static void load_linux(const struct Ram* ram, int image, int initramfs, const char* arguments) {
  enum { kSectorSize = 512, kUnknownLoader = 0xff };
  struct boot_params params = {.e820_entries = ram->part_count};
  memcpy(params.e820_table, ram->parts, sizeof ram->parts);
  CHECK(pread(image, &params.hdr, sizeof params.hdr, offsetof(struct boot_params, hdr)));
  load(ram, kKernel, image, (params.hdr.setup_sects + 1) * kSectorSize);
  params.hdr.type_of_loader = kUnknownLoader;
  params.hdr.cmd_line_ptr = kArguments;
  params.hdr.ramdisk_image = kInitramfs;
  params.hdr.ramdisk_size = load(ram, kInitramfs, initramfs, 0);
  CHECK(pwrite(ram->file, arguments, strlen(arguments), kArguments));
  CHECK(pwrite(ram->file, &params, sizeof params, kBootParams));
}

static void enter_linux(int vcpu) {
  enum { kCr0Protected = 0x11 };
  struct kvm_sregs special;
  CHECK(ioctl(vcpu, KVM_GET_SREGS, &special));
  special.cs = flat_segment(2, kCodeSegment, 0);
  special.ss = flat_segment(3, kDataSegment, 0);
  special.cs.l = 0;
  special.cs.db = special.ss.db = 1;
  special.ds = special.es = special.ss;
  special.cr0 = kCr0Protected;
  CHECK(ioctl(vcpu, KVM_SET_SREGS, &special));
  const struct kvm_regs general = {.rip = kKernel, .rsi = kBootParams, .rflags = 2};
  CHECK(ioctl(vcpu, KVM_SET_REGS, &general));
}

static void serve_port(struct kvm_run* run) {
  char* const data = (char*)run + run->io.data_offset;
  if (run->io.direction == KVM_EXIT_IO_IN) {
    memset(data, run->io.port == kSerialStatus ? kReadyToSend : 0xff, run->io.size * run->io.count);
  } else if (run->io.port == kSerialData) {
    putchar(*data);
  }
}

int main(int argc, char** argv) {
  if (argc != 5) {
    fputs("usage: linux_vmm MEBIBYTES BZIMAGE INITRAMFS KERNEL_ARGUMENTS\n", stderr);
    return 2;
  }
  setlinebuf(stdout);
  const int kvm = CHECK(open("/dev/kvm", O_RDWR));
  const int vm = CHECK(ioctl(kvm, KVM_CREATE_VM, 0));
  CHECK(ioctl(vm, KVM_CREATE_IRQCHIP, 0));
  CHECK(ioctl(vm, KVM_CREATE_PIT2, &(struct kvm_pit_config){.flags = KVM_PIT_SPEAKER_DUMMY}));
  const struct Ram ram = make_ram(vm, strtoull(argv[1], NULL, 10) * kMiB);
  load_linux(&ram, CHECK(open(argv[2], O_RDONLY)), CHECK(open(argv[3], O_RDONLY)), argv[4]);

  const int vcpu = CHECK(ioctl(vm, KVM_CREATE_VCPU, 0));
  const size_t run_size = CHECK(ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0));
  struct kvm_run* run =
      (void*)CHECK(mmap(NULL, run_size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu, 0));
  copy_cpuid(kvm, vcpu);
  enter_linux(vcpu);
  for (;;) {
    if (ioctl(vcpu, KVM_RUN, 0) < 0) {
      if (errno != EINTR) checked(-1, "KVM_RUN");
    } else if (run->exit_reason == KVM_EXIT_IO) {
      serve_port(run);
    } else if (run->exit_reason != KVM_EXIT_MMIO) {
      fprintf(stderr, "the guest stopped with exit reason %u\n", run->exit_reason);
      return 1;
    }
  }
}
