// A program whose path is the same in each run: link it with -static -nostdlib. As in
// guest_code_vmm.c, the functions guest_* are what a guest runs at their host addresses.
//
//   _start > work > descend > descend > descend > leaf > enter_kernel
//                 > twice (through a pointer) > leaf
//          > guest_main > guest_round > guest_hot
#define KEPT __attribute__((noipa, used))

static volatile int sink;

KEPT static long enter_kernel(long number) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(0) : "rcx", "r11", "memory");
  return number;
}

KEPT static void leaf(int turns) {
  enum { kGetPid = 39 };
  for (int turn = 0; turn < turns; turn++) sink += turn;
  if (turns == 5) enter_kernel(kGetPid);
  sink++;
}

KEPT static void descend(int depth) {
  depth == 0 ? leaf(5) : descend(depth - 1);
  sink++;
}

KEPT static void twice(void) {
  leaf(1);
  leaf(9);
  sink++;
}

static void (*volatile indirect)(void) = twice;

KEPT static void work(void) {
  for (int round = 0; round < 3; round++) {
    descend(2);
    indirect();
  }
}

KEPT static void guest_hot(void) {
  for (int turn = 0; turn < 4; turn++) sink += turn;
}

KEPT static void guest_round(void) {
  guest_hot();
  sink++;
}

KEPT static void guest_main(void) {
  for (int round = 0; round < 3; round++) guest_round();
}

// These never run, and are there for traces that are made up.
__asm__(
    ".type spin, @function; spin: nop; jmp spin; .size spin, . - spin\n"
    ".type rare, @function; rare: xbegin 1f; nop; xend; 1: ptwrite %rax; nop; syscall\n"
    ".size rare, . - rare");

void _start(void) {
  enum { kExit = 60 };
  work();
  guest_main();
  enter_kernel(kExit);
}
