#include "scarcity.h"

#include <execinfo.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <new>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/shortage.h"

namespace kvmprof::cli {
namespace {

// When the heap cannot grow in place, glibc asks for a megabyte at a time.
constexpr size_t kReserveSize = size_t{2} << 20;
constexpr size_t kStackInAdvance = size_t{512} << 10;

// The handlers take no argument. Null once an allocation has failed.
std::atomic<void*>& memory_reserve() {
  static constinit std::atomic<void*> reserve = nullptr;
  return reserve;
}

rlim_t soft_limit(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

// For an end without destructors. The handler of SIGQUIT undoes what they would have, such as a
// full screen or a draft, and the signal that it raises again stays blocked.
void clean_up_as_for_a_signal() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, nullptr);
  struct sigaction action{};
  sigaction(SIGQUIT, nullptr, &action);
  if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) action.sa_handler(SIGQUIT);
}

[[noreturn]] void exit_without_memory() {
  write_fully(STDERR_FILENO, as_bytes("kvmprof: out of memory\n"));
  clean_up_as_for_a_signal();
  _exit(1);
}

// When malloc() fails, libdw asserts or exits, and other libraries use the null pointer. The
// thread's errno tells that from a bug.
void catch_ends_in_libraries() {
  for (const int fault : {SIGABRT, SIGSEGV}) {
    std::signal(fault, [](int number) {
      if (errno == ENOMEM) exit_without_memory();
      clean_up_as_for_a_signal();
      std::signal(number, SIG_DFL);
      std::raise(number);
    });
  }
  on_exit(
      [](int status, void*) {
        if (status != 1 || errno != ENOMEM) return;
        clean_up_as_for_a_signal();
        _exit(1);
      },
      nullptr);
}

void* map_reserve() {
  void* const start =
      mmap(nullptr, kReserveSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) exit_without_memory();
  return start;
}

[[noreturn]] void spend_reserve_and_throw() {
  if (void* const reserve = memory_reserve().exchange(nullptr)) munmap(reserve, kReserveSize);
  throw std::bad_alloc();
}

// A stack that cannot grow is a SIGSEGV.
[[gnu::noinline]] void grow_stack() {
  constexpr size_t kPage = 4096;
  std::array<volatile char, kStackInAdvance> room;
  for (size_t end = room.size(); end > 0; end -= kPage) room[end - 1] = 0;
}

void fit_into_address_space() {
  munmap(map_reserve(), kReserveSize);  // so there is room for the rest
  if (soft_limit(RLIMIT_STACK) >= 4 * kStackInAdvance) grow_stack();
  // glibc loads its unwinder when an exception first passes through it, and aborts if it cannot.
  void* frame = nullptr;
  backtrace(&frame, 1);
#ifdef M_ARENA_MAX
  // Each thread's own heap takes 64 MiB of addresses.
  if (soft_limit(RLIMIT_AS) < rlim_t{4} << 30) mallopt(M_ARENA_MAX, 1);
#endif
}

}  // namespace

void prepare_for_lack_of_memory() {
  if (soft_limit(RLIMIT_AS) != RLIM_INFINITY || soft_limit(RLIMIT_DATA) != RLIM_INFINITY) {
    fit_into_address_space();
    catch_ends_in_libraries();
  }
  memory_reserve() = map_reserve();
  std::set_new_handler(spend_reserve_and_throw);
  static const std::terminate_handler kUsualEnd = std::set_terminate([] {
    if (memory_reserve() == nullptr) exit_without_memory();
    kUsualEnd();
  });
}

std::optional<std::string> describe_shortage() {
  const int code = remembered_shortage();
  if (code == 0) return std::nullopt;
  const std::string remedy =
      code == EMFILE   ? fmt::format("raise `ulimit -n`, which is {}", soft_limit(RLIMIT_NOFILE))
      : code == ENFILE ? "raise fs.file-max"
                       : "allow more memory, as with `ulimit -v`";
  return fmt::format(
      "not everything could be read ({}), so files or names that seem to be missing may exist; {}",
      errno_text(code), remedy);
}

}  // namespace kvmprof::cli
