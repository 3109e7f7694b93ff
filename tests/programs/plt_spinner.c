// Spins in the PLT entry of getppid, by making the entry jump to itself.
// Build with -fno-pie -no-pie, which makes that entry the function's address, and with -z lazy.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

// The GOT follows it.
extern void* volatile _DYNAMIC[];

static void leave(int signal) { _exit(signal != SIGVTALRM); }

int main(void) {
  getppid();
  void* const target = dlsym(RTLD_NEXT, "getppid");
  void* volatile* slot = _DYNAMIC;
  while (*slot != target) slot++;
  *slot = (void*)getppid;

  signal(SIGVTALRM, leave);
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 30000}, NULL);
  getppid();
}
