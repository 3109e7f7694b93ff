#include "x86/libunwind/libunwind_unwinder.h"

#include <elf.h>

#include <new>

#include <absl/container/node_hash_map.h>

#include "x86/libunwind/libunwind_entries.h"
#include "x86/libunwind/libunwind_library.h"

namespace kvmprof::unwind {
namespace {

// Where libunwind sees the entries of the function in hand. No x86 address is of this form.
constexpr uint64_t kImageAddress = uint64_t{1} << 62;

// Costs are in bytes of CFI; most functions have fewer than a hundred. A sample gets milliseconds.
constexpr uint64_t kFixedCostPerStep = 64;
constexpr uint64_t kCostPerSample = uint64_t{1} << 20;
// Should libunwind stray from what was vetted, it runs out of reads.
constexpr uint64_t kReadsPerCost = 4;

struct LoadedFunction {
  const FunctionEntry& entry;
  uint64_t start;  // where it ran
};

// What libunwind may know of the thread, through its accessors.
struct Target {
  const Libunwind& library;
  const X86Registers& registers;
  Memory& memory;
  const ByteBuffer& image;
  AddressRange function;
  uint64_t reads_left = 0;
  StopReason failure = StopReason::BadRule;  // the cause, should the step fail
};

int find_procedure(unw_addr_space_t space, unw_word_t ip, unw_proc_info_t* procedure,
                   int need_unwind_info, void* argument) {
  const Target& target = *static_cast<Target*>(argument);
  unw_dyn_info_t table{.start_ip = target.function.start,
                       .end_ip = target.function.end,
                       .format = UNW_INFO_FORMAT_IP_OFFSET};
  table.u.rti = {.segbase = kImageAddress,
                 .table_len = kSearchTableSize / sizeof(unw_word_t),
                 .table_data = kImageAddress};
  if (!target.function.contains(ip)) return -UNW_EINVAL;
  const int status =
      target.library.search_unwind_table(space, ip, &table, procedure, need_unwind_info, argument);
  // UNW_ENOINFO would start it guessing.
  return status < 0 ? -UNW_EINVAL : 0;
}

int read_memory(unw_addr_space_t /*space*/, unw_word_t address, unw_word_t* value, int write,
                void* argument) {
  Target& target = *static_cast<Target*>(argument);
  if (write != 0 || target.reads_left == 0) return -UNW_EINVAL;
  --target.reads_left;
  if (range_of(kImageAddress, target.image.size()).contains(address)) {
    ByteReader image = ByteReader(target.image).at(address - kImageAddress);
    *value = image.u64();
    return image.ok() ? 0 : -UNW_EINVAL;
  }
  // Where no rule gave the CFA, it looks for an expression at address zero.
  if (address == 0) return -UNW_EINVAL;
  const std::optional<uint64_t> word = target.memory.read(address, sizeof *value);
  if (!word) {
    const bool is_cut_off = target.memory.is_cut_off(address);
    target.failure = is_cut_off ? StopReason::StackCut : StopReason::Unreadable;
    return -UNW_EINVAL;
  }
  *value = *word;
  return 0;
}

// libunwind numbers the registers of x86-64 as DWARF does.
int read_register(unw_addr_space_t /*space*/, unw_regnum_t number, unw_word_t* value, int write,
                  void* argument) {
  const auto known = static_cast<Target*>(argument)->registers.get(static_cast<uint64_t>(number));
  if (write != 0 || !known) return -UNW_EBADREG;
  *value = *known;
  return 0;
}

class LibunwindUnwinder final : public Unwinder {
 public:
  LibunwindUnwinder() {
    unw_accessors_t accessors{
        .find_proc_info = find_procedure,
        .put_unwind_info = [](unw_addr_space_t, unw_proc_info_t*, void*) {},
        .get_dyn_info_list_addr = [](unw_addr_space_t, unw_word_t*, void*) { return -UNW_ENOINFO; },
        .access_mem = read_memory,
        .access_reg = read_register};
    space_ = {library_.create_addr_space(&accessors, 0), library_.destroy_addr_space};
    if (!space_) throw std::bad_alloc();
    // libunwind's cache goes by address alone, and one unwinder serves every process.
    library_.set_caching_policy(space_.get(), UNW_CACHE_NONE);
  }

  StopReason unwind(const X86Registers& registers, Memory& memory, const CodeMap& code,
                    size_t max_frames, std::vector<uint64_t>& addresses) override;

 private:
  // One unwind in progress.
  struct Walk {
    Target target;
    unw_cursor_t cursor{};
    uint64_t address = 0;
    bool address_is_exact = true;
    uint64_t cost = 0;
  };

  std::optional<StopReason> step(Walk& walk, const LoadedFunction& function);
  std::optional<LoadedFunction> function_at(uint64_t address, const CodeRegion& region);
  uint64_t value_of(unw_regnum_t number, Walk& walk) const;

  Libunwind library_;
  std::unique_ptr<unw_addr_space, void (*)(unw_addr_space_t)> space_{nullptr, nullptr};
  absl::node_hash_map<const ProgramSections*, ProgramEntries> entries_;
  ByteBuffer image_;
};

StopReason LibunwindUnwinder::unwind(const X86Registers& registers, Memory& memory,
                                     const CodeMap& code, size_t max_frames,
                                     std::vector<uint64_t>& addresses) {
  Walk walk{.target = {library_, registers, memory, image_}, .address = registers.ip()};
  if (library_.init_remote(&walk.cursor, space_.get(), &walk.target) < 0) {
    // The registers of a 32-bit program.
    if (max_frames > 0) addresses.push_back(walk.address);
    return StopReason::NoUnwindInfo;
  }
  for (size_t frames = 0; frames < max_frames; ++frames) {
    addresses.push_back(walk.address);
    const std::optional<CodeRegion> region = code.find(walk.address);
    if (!region) return StopReason::UnmappedCode;
    const std::optional<LoadedFunction> function = function_at(walk.address, *region);
    if (!function) return StopReason::NoUnwindInfo;
    // A handler returns to the start of the trampoline, which never made a call.
    if (function->entry.common.is_signal_frame) addresses.back() = value_of(UNW_REG_IP, walk);
    if (const auto reason = step(walk, *function)) return *reason;
  }
  return StopReason::DepthLimit;
}

std::optional<LoadedFunction> LibunwindUnwinder::function_at(uint64_t address,
                                                             const CodeRegion& region) {
  if (!region.cfi) return std::nullopt;
  const ProgramSections& program = region.cfi->program();
  const std::optional<ElfAddress> linked = program.address_of(region.offset_of(address));
  if (!linked || program.machine != EM_X86_64) return std::nullopt;
  const FunctionEntry* entry = entries_.try_emplace(&program, program).first->second.find(*linked);
  if (!entry) return std::nullopt;
  return LoadedFunction{*entry, address - (*linked - entry->code.start)};
}

// Moves to the caller, or says why not.
std::optional<StopReason> LibunwindUnwinder::step(Walk& walk, const LoadedFunction& function) {
  const FunctionEntry& entry = function.entry;
  if (!entry.cost) return StopReason::BadRule;
  walk.cost += kFixedCostPerStep + *entry.cost;
  if (walk.cost > kCostPerSample) return StopReason::BadRule;

  write_for_libunwind(entry, function.start, image_);
  walk.target.function = range_of(function.start, entry.code.size());
  walk.target.reads_left = kReadsPerCost * (kFixedCostPerStep + *entry.cost);

  const uint64_t sp = value_of(UNW_REG_SP, walk);
  const int status = library_.step(&walk.cursor);
  if (status == 0) return StopReason::Complete;
  if (status == -UNW_EBADFRAME) return StopReason::NoProgress;
  if (status < 0) return walk.target.failure;

  // Code that was interrupted may hold its return address in a register, as vfork does.
  const uint64_t new_sp = value_of(UNW_REG_SP, walk);
  if (new_sp < sp || (new_sp == sp && !walk.address_is_exact)) return StopReason::NoProgress;
  walk.address_is_exact = entry.common.is_signal_frame;
  walk.address = value_of(UNW_REG_IP, walk) - (walk.address_is_exact ? 0 : 1);
  return std::nullopt;
}

uint64_t LibunwindUnwinder::value_of(unw_regnum_t number, Walk& walk) const {
  unw_word_t value = 0;
  library_.get_reg(&walk.cursor, number, &value);
  return value;
}

}  // namespace

std::unique_ptr<Unwinder> make_libunwind_unwinder() {
  return std::make_unique<LibunwindUnwinder>();
}

}  // namespace kvmprof::unwind
