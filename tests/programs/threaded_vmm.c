// A VMM with a thread for each vCPU, and with the habits that make a VMM hard to trace: its threads
// block signals, it sets kvm_valid_regs itself, and it maps dirty rings. The guest has no OS and
// spins in guest_main > guest_round > guest_leaf.
//
//   threaded_vmm VCPUS      (link it with -static)
//
// It answers each line of its input with a line. The commands are in obey().
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "bare_vm.h"

enum { kMaxVcpus = 64, kDirtyRingSize = 65536, kDirtyRingPage = 64, kKicks = 40, kNaps = 50 };

struct Vcpu {
  _Alignas(kPageSize) char stack[kPageSize];
  volatile unsigned long rounds;
  int fd;
  pthread_t thread;
};

static struct Vcpu vcpus[kMaxVcpus];
static int kvm, vm, vcpu_count;
static _Atomic(void (*)(sigset_t*)) errand;
static sem_t handled;
static atomic_int strange_signals;
static volatile sig_atomic_t naps;

__attribute__((noipa)) static void guest_leaf(void) {
  for (volatile int i = 0; i < 20000; i++) continue;
}

__attribute__((noipa)) static void guest_round(struct Vcpu* vcpu) {
  guest_leaf();
  vcpu->rounds++;
}

static void guest_main(struct Vcpu* vcpu) {
  for (;;) guest_round(vcpu);
}

static void* run_vcpu(void* argument) {
  const struct Vcpu* vcpu = argument;
  sigset_t errands;
  sigemptyset(&errands);
  sigaddset(&errands, SIGUSR1);
  pthread_sigmask(SIG_UNBLOCK, &errands, NULL);
  prctl(PR_SET_NAME, "small/KVM");
  while (ioctl(vcpu->fd, KVM_RUN, 0) < 0 && errno == EINTR) {
    for (int i = 0; i < naps; i++) usleep(1);
  }
  fputs("a vCPU has stopped\n", stderr);
  exit(1);
}

static void add_vcpu(void) {
  struct Vcpu* vcpu = &vcpus[vcpu_count];
  vcpu->fd = CHECK(ioctl(vm, KVM_CREATE_VCPU, vcpu_count));
  const int access = PROT_READ | PROT_WRITE;
  struct kvm_run* run = (void*)CHECK(mmap(NULL, kPageSize, access, MAP_SHARED, vcpu->fd, 0));
  CHECK(mmap(NULL, kDirtyRingSize, access, MAP_SHARED, vcpu->fd, kDirtyRingPage * kPageSize));
  run->kvm_valid_regs = vcpu_count % 2 ? KVM_SYNC_X86_REGS : KVM_SYNC_X86_EVENTS;
  copy_cpuid(kvm, vcpu->fd);
  set_registers(vcpu->fd, 0, guest_main, vcpu->stack + sizeof vcpu->stack, vcpu);
  pthread_create(&vcpu->thread, NULL, run_vcpu, vcpu);
  vcpu_count++;
}

// Errands run in a signal handler of the first vCPU's thread, and may change the mask it returns
// to.
static void on_signal(int number, siginfo_t* info, void* context) {
  if (info->si_code != SI_TKILL || info->si_pid != getpid()) {
    strange_signals++;
    return;
  }
  if (number == SIGUSR1 && errand) errand(&((ucontext_t*)context)->uc_sigmask);
  sem_post(&handled);
}

static void handle(int number) {
  const struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
  sigaction(number, &action, NULL);
}

static void kick(int number) {
  pthread_kill(vcpus[0].thread, number);
  while (sem_wait(&handled) != 0) continue;
}

static void run_errand(void (*function)(sigset_t*)) {
  errand = function;
  kick(SIGUSR1);
  errand = NULL;
}

static void accept_sigurg(sigset_t* mask) {
  handle(SIGURG);
  sigdelset(mask, SIGURG);
}

static void nap_under_seccomp(sigset_t* mask) {
  (void)mask;
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_restart_syscall, 0, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  const struct sock_fprog filter = {.len = sizeof rules / sizeof *rules, .filter = rules};
  CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
  naps = kNaps;
}

static void become_sleep(sigset_t* mask) {
  sigprocmask(SIG_SETMASK, mask, NULL);
  puts("");
  execlp("sleep", "sleep", "1000", NULL);
}

static void obey(const char* command) {
  if (!strcmp(command, "rounds")) {
    for (int i = 0; i < vcpu_count; i++) printf("%lu ", vcpus[i].rounds);
  } else if (!strcmp(command, "kick")) {
    for (int i = 0; i < kKicks; i++) kick(i % 2 ? SIGURG : SIGUSR1);
    printf("%d strange", strange_signals);
  }
  if (!strcmp(command, "add-vcpu")) add_vcpu();
  if (!strcmp(command, "send-sigurg")) pthread_kill(vcpus[0].thread, SIGURG);
  if (!strcmp(command, "accept-sigurg")) run_errand(accept_sigurg);
  if (!strcmp(command, "nap-under-seccomp")) run_errand(nap_under_seccomp);
  if (!strcmp(command, "exec")) run_errand(become_sleep);
  puts("");
}

int main(int argc, char** argv) {
  if (argc != 2 || atoi(argv[1]) < 1 || atoi(argv[1]) >= kMaxVcpus) {
    fputs("usage: threaded_vmm VCPUS\n", stderr);
    return 2;
  }
  setlinebuf(stdout);
  sigset_t all;
  sigfillset(&all);
  sigdelset(&all, SIGCONT);
  sigprocmask(SIG_SETMASK, &all, NULL);
  sem_init(&handled, 0, 0);
  handle(SIGUSR1);

  kvm = CHECK(open("/dev/kvm", O_RDWR | O_CLOEXEC));
  vm = CHECK(ioctl(kvm, KVM_CREATE_VM, 0));
  const struct kvm_enable_cap rings = {.cap = KVM_CAP_DIRTY_LOG_RING, .args = {kDirtyRingSize}};
  CHECK(ioctl(vm, KVM_ENABLE_CAP, &rings));
  map_own_image(vm);
  while (vcpu_count < atoi(argv[1])) add_vcpu();
  for (char command[32]; scanf("%31s", command) == 1;) obey(command);
}
