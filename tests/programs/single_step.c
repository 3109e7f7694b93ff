// single_step PROGRAM prints the address of each instruction that the program runs.
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const pid_t child = fork();
  if (child == 0) {
    if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0) execv(argv[1], argv + 1);
    _exit(1);
  }
  int status = 0;
  while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
    struct user_regs_struct registers;
    ptrace(PTRACE_GETREGS, child, NULL, &registers);
    printf("%llx\n", registers.rip);
    ptrace(PTRACE_SINGLESTEP, child, NULL, NULL);
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
