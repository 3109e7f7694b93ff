#include "x86/libunwind/libunwind_unwinder.h"

#include <elf.h>
#include <libunwind-x86_64.h>

#include <array>
#include <mutex>
#include <new>

#include <absl/container/node_hash_map.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/shared_library.h"

#include "x86/libunwind/libunwind_entries.h"

namespace kvmprof::unwind {
namespace {

// Where libunwind sees the entries of the function in hand. No x86 address is of this form.
constexpr uint64_t kImageAddress = uint64_t{1} << 62;

// Costs are in bytes of CFI; most functions have fewer than a hundred. A sample gets milliseconds.
constexpr uint64_t kFixedCostPerStep = 64;
constexpr uint64_t kCostPerSample = uint64_t{1} << 20;
// Should libunwind stray from what was vetted, it runs out of reads.
constexpr uint64_t kReadsPerCost = 4;

// libunwind defines _Unwind_RaiseException and its kin, so linking to it could put it in charge of
// our own exceptions. The library is loaded in private instead, and only for those who ask for it.
struct Libunwind {
  Libunwind() {
    constexpr const char* kName = "libunwind-x86_64.so.8";
    const SharedLibrary library(kName);
    if (!library.is_loaded())
      fail("cannot load {}; install libunwind8, or leave out --unwinder libunwind", kName);
    const auto look_up = [&]<typename Function>(const char* name, Function*& function) {
      function = library.function<Function>(name);
    };
    look_up("_Ux86_64_create_addr_space", create_addr_space);
    look_up("_Ux86_64_destroy_addr_space", destroy_addr_space);
    look_up("_Ux86_64_set_caching_policy", set_caching_policy);
    look_up("_Ux86_64_init_remote", init_remote);
    look_up("_Ux86_64_step", step);
    look_up("_Ux86_64_get_reg", get_reg);
    look_up("_Ux86_64_dwarf_search_unwind_table", search_unwind_table);
  }

  decltype(unw_create_addr_space)* create_addr_space = nullptr;
  decltype(unw_destroy_addr_space)* destroy_addr_space = nullptr;
  decltype(unw_set_caching_policy)* set_caching_policy = nullptr;
  decltype(unw_init_remote)* init_remote = nullptr;
  decltype(unw_step)* step = nullptr;
  decltype(unw_get_reg)* get_reg = nullptr;
  // Exported for the library's own ptrace and core file support, but in no header.
  int (*search_unwind_table)(unw_addr_space_t, unw_word_t ip, unw_dyn_info_t*, unw_proc_info_t*,
                             int need_unwind_info, void* argument) = nullptr;
};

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
  // UNW_ENOINFO would start libunwind guessing.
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
  // Where no rule gave the CFA, libunwind looks for an expression at address zero.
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
    // libunwind sets itself up at its first use, which is below, and workers come here at once.
    static std::mutex first_use;
    const std::scoped_lock lock(first_use);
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
                    size_t max_frames, std::vector<uint64_t>& addresses) override {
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

 private:
  // One unwind in progress.
  struct Walk {
    Target target;
    unw_cursor_t cursor{};
    uint64_t address = 0;
    bool address_is_exact = true;
    uint64_t cost = 0;
  };

  // Moves to the caller, or says why not.
  std::optional<StopReason> step(Walk& walk, const LoadedFunction& function) {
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

  // Each section is read when those before it have no answer.
  const FunctionEntry* find_entry(const ProgramSections& program, ElfAddress address) {
    auto& [eh_frame, debug_frame, separate] = entries_[&program];
    if (!eh_frame) eh_frame.emplace(program.section(".eh_frame"), CfiFormat::EhFrame);
    if (const FunctionEntry* entry = eh_frame->find(address)) return entry;
    if (!debug_frame) debug_frame.emplace(program.section(".debug_frame"), CfiFormat::DebugFrame);
    if (const FunctionEntry* entry = debug_frame->find(address)) return entry;
    if (!separate) separate.emplace(program.separate_debug_frame(), CfiFormat::DebugFrame);
    return separate->find(address);
  }

  std::optional<LoadedFunction> function_at(uint64_t address, const CodeRegion& region) {
    if (!region.cfi) return std::nullopt;
    const ProgramSections& program = region.cfi->program();
    const std::optional<ElfAddress> linked = program.address_of(region.offset_of(address));
    if (!linked || program.machine != EM_X86_64) return std::nullopt;
    const FunctionEntry* const entry = find_entry(program, *linked);
    if (!entry) return std::nullopt;
    return LoadedFunction{*entry, address - (*linked - entry->code.start)};
  }

  uint64_t value_of(unw_regnum_t number, Walk& walk) const {
    unw_word_t value = 0;
    library_.get_reg(&walk.cursor, number, &value);
    return value;
  }

  Libunwind library_;
  std::unique_ptr<unw_addr_space, void (*)(unw_addr_space_t)> space_{nullptr, nullptr};
  absl::node_hash_map<const ProgramSections*, std::array<std::optional<EntryIndex>, 3>> entries_;
  ByteBuffer image_;
};

}  // namespace

std::unique_ptr<Unwinder> make_libunwind_unwinder() {
  return std::make_unique<LibunwindUnwinder>();
}

}  // namespace kvmprof::unwind
