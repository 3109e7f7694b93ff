// Unwinds a copy of this program's own stack, by the compiler's call frame information.
#include <ucontext.h>

#include <bit>
#include <vector>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/process_maps.h"
#include "kvmprof/resolve/store/binary_sections.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/unwind/unwinder.h"

#include "time_each.h"

namespace kvmprof {
namespace {

constexpr size_t kFrames = 64;

class OwnCode final : public unwind::CodeMap {
 public:
  explicit OwnCode(uint64_t address) {
    for (const ProcessMapping& map : parse_process_maps(*try_read_file("/proc/self/maps"))) {
      if (map.range.contains(address)) region_ = {map.range, FileOffset{map.offset}, &cfi_};
    }
  }

  std::optional<unwind::CodeRegion> find(uint64_t address) const override {
    return region_.range.contains(address) ? std::optional(region_) : std::nullopt;
  }

 private:
  symbols::Binary binary_{symbols::ElfFile::open(open_regular_file("/proc/self/exe"))};
  unwind::CallFrameInfo cfi_{resolve::sections_of(binary_)};
  unwind::CodeRegion region_;
};

struct Snapshot {
  unwind::X86Registers registers{unwind::X86Registers::kAbi64};
  ByteBuffer stack;
};

[[gnu::noinline]] void copy_stack(Snapshot& snapshot, const void* end) {
  ucontext_t context{};
  getcontext(&context);
  const auto value = [&](int name) {
    return static_cast<uint64_t>(context.uc_mcontext.gregs[name]);
  };
  snapshot.registers.set(unwind::X86Registers::kAbi64.ip, value(REG_RIP));
  snapshot.registers.set(unwind::X86Registers::kAbi64.sp, value(REG_RSP));
  snapshot.registers.set(unwind::X86Registers::kAbi64.bp, value(REG_RBP));
  snapshot.stack.assign(std::bit_cast<const std::byte*>(value(REG_RSP)),
                        static_cast<const std::byte*>(end));
}

// Each depth is a function of its own, and so has a rule of its own.
template <size_t Depth>
[[gnu::noinline]] void descend(Snapshot& snapshot, const void* end) {
  if constexpr (Depth == 0) {
    copy_stack(snapshot, end);
  } else {
    descend<Depth - 1>(snapshot, end);
  }
  benchmark::DoNotOptimize(snapshot);  // or the call would become a jump
}

void unwind_steps(benchmark::State& state, unwind::UnwinderKind kind) {
  Snapshot snapshot;
  descend<kFrames>(snapshot, __builtin_frame_address(0));
  const OwnCode code(snapshot.registers.ip());
  unwind::StackCopy memory(snapshot.registers.sp(), snapshot.stack, false);
  const std::unique_ptr<unwind::Unwinder> unwinder = unwind::make_unwinder(kind);
  std::vector<uint64_t> addresses;
  while (state.KeepRunning()) {
    addresses.clear();
    unwinder->unwind(snapshot.registers, memory, code, kFrames, addresses);
  }
  if (addresses.size() != kFrames) state.SkipWithError("the unwind stopped early");
  show_time_of_each(state, kFrames);
}

BENCHMARK_CAPTURE(unwind_steps, builtin, unwind::UnwinderKind::Builtin);
BENCHMARK_CAPTURE(unwind_steps, libunwind, unwind::UnwinderKind::Libunwind);

}  // namespace
}  // namespace kvmprof
