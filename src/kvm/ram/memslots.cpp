#include "kvmprof/kvm/ram/memslots.h"

#include <elf.h>
#include <linux/kvm.h>

#include <algorithm>
#include <map>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/process_status.h"
#include "kvmprof/base/text.h"
#include "kvmprof/guest/x86/mmu/paging.h"
#include "kvmprof/kvm/ram/kcore.h"

namespace kvmprof::kvm {
namespace {

using guest::KernelField;

constexpr size_t kMaxVms = 1 << 16;
constexpr size_t kMaxSlotsListed = 1 << 15;  // KVM_MEM_SLOTS_NUM
constexpr int kMemslotAttempts = 3;
constexpr uint64_t kUpdateInProgress = uint64_t{1} << 63;  // in the generation
constexpr uint64_t kBeingDeleted = 1 << 16;                // KVM_MEMSLOT_INVALID
constexpr KernelField kFirstWord{0, 8};

struct KvmLayout {
  explicit KvmLayout(const guest::KernelTypes& types)
      : next_vm(types.field("kvm", "vm_list.next")),
        creator(types.field("kvm", "userspace_pid")),
        vm_type(types.any_field("kvm", {"arch.vm_type"})),
        active_set{types.field("kvm", "memslots").offset, kFirstWord.size},
        generation(types.field("kvm_memslots", "generation")),
        buckets(types.any_field("kvm_memslots", {"id_hash"})),
        node_index(types.any_field("kvm_memslots", {"node_idx"})),
        array(types.any_field("kvm_memslots", {"memslots"})),
        array_count(types.any_field("kvm_memslots", {"used_slots"})),
        slot_size(types.size("kvm_memory_slot")),
        nodes(types.any_field("kvm_memory_slot", {"id_node"})),
        first_page(types.field("kvm_memory_slot", "base_gfn")),
        pages(types.field("kvm_memory_slot", "npages")),
        in_vmm(types.field("kvm_memory_slot", "userspace_addr")),
        flags(types.field("kvm_memory_slot", "flags")) {
    if (buckets.size == 0 && array_count.size == 0)
      fail("KVM keeps its memslots in an unknown way");
  }

  // Of struct kvm. The first of its sets is for all modes but SMM.
  KernelField next_vm, creator, vm_type, active_set;
  // Of struct kvm_memslots: a hash table since Linux 5.17, and an array before.
  KernelField generation, buckets, node_index, array, array_count;
  uint32_t slot_size;
  KernelField nodes, first_page, pages, in_vmm, flags;
};

// The kernel takes a tenth of a second to print the symbols that come ahead of a module's.
std::optional<HostAddress> find_vm_list_in_module(const std::string& address_file,
                                                  const Kcore& memory,
                                                  const guest::KernelTypes& types) {
  constexpr uint64_t kMaxSymbols = 1 << 16;
  constexpr std::string_view kName("vm_list\0", 8);
  const HostAddress module(parse_hex(read_line(address_file)).value_or(0));
  const auto tables = types.find_field("module", "kallsyms");
  const auto symbols = types.find_field("mod_kallsyms", "symtab");
  const auto count = types.find_field("mod_kallsyms", "num_symtab");
  const auto names = types.find_field("mod_kallsyms", "strtab");
  if (module.value == 0 || !tables || !symbols || !count || !names) return std::nullopt;

  const HostAddress place = memory.pointer(module, *tables);
  std::vector<Elf64_Sym> table(std::min(memory.value(place, *count), kMaxSymbols));
  const MutableBytes bytes = std::as_writable_bytes(std::span(table));
  std::ranges::copy(memory.copy(memory.pointer(place, *symbols), bytes.size()), bytes.begin());
  const HostAddress text = memory.pointer(place, *names);
  for (const Elf64_Sym& symbol : table) {
    const bool is_list =
        ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && symbol.st_size == 2 * sizeof(void*);
    if (is_list && as_text(memory.copy(text + symbol.st_name, kName.size())) == kName) {
      return HostAddress(symbol.st_value);
    }
  }
  return std::nullopt;
}

HostAddress find_vm_list_in_kallsyms(const std::string& kallsyms) {
  const std::string text = read_file(kallsyms);
  for (const std::string_view name : {" vm_list\t[kvm]\n", " vm_list\n"}) {
    const size_t at = text.find(name);
    if (at == std::string::npos) continue;
    std::string_view line = std::string_view(text).substr(text.rfind('\n', at) + 1);
    const HostAddress address(parse_hex(take_word(line)).value_or(0));
    if (address.value == 0) fail("{} hides addresses (kernel.kptr_restrict)", kallsyms);
    return address;
  }
  fail("{} lacks KVM's vm_list (CONFIG_KALLSYMS_ALL)", kallsyms);
}

}  // namespace

class MemslotReader::HostKernel {
 public:
  explicit HostKernel(const HostKernelFiles& files) : HostKernel(Kcore(files.memory), files) {}

  std::optional<KvmMemslots> read(int vmm) {
    KnownVm& vm = known_[vmm];
    // A struct that was freed no longer names its creator, or soon will not.
    if (vm.creator == 0 || creator_of(vm.address) != vm.creator) vm = find_vm(vmm);
    for (int attempt = 0; vm.creator != 0 && attempt < kMemslotAttempts; ++attempt) {
      const Version version = version_of(vm.address);
      if (version == vm.version) break;
      KvmMemslots memslots = read_set(version.set);
      memslots.is_confidential = memory_.value(vm.address, layout_.vm_type) != 0;
      if ((version.generation & kUpdateInProgress) != 0 || version != version_of(vm.address))
        continue;
      vm.version = version;
      vm.memslots = std::move(memslots);
      break;
    }
    return vm.memslots;
  }

  void forget(int vmm) { known_.erase(vmm); }

 private:
  struct Version {
    HostAddress set;
    uint64_t generation = 0;

    bool operator==(const Version&) const = default;
  };
  struct KnownVm {
    HostAddress address;
    int creator = 0;  // the thread that made it
    Version version;
    std::optional<KvmMemslots> memslots;
  };

  // The types take long to read, so only for a user who may read the memory.
  HostKernel(Kcore memory, const HostKernelFiles& files)
      : HostKernel(std::move(memory), files, guest::KernelTypes(files.types, "kvm")) {}
  HostKernel(Kcore memory, const HostKernelFiles& files, const guest::KernelTypes& types)
      : memory_(std::move(memory)), layout_(types) {
    const auto in_module = find_vm_list_in_module(files.module_address, memory_, types);
    vm_list_ = in_module ? *in_module : find_vm_list_in_kallsyms(files.symbols);
  }

  int creator_of(HostAddress vm) const {
    return static_cast<int>(memory_.value(vm, layout_.creator));
  }

  Version version_of(HostAddress vm) const {
    const HostAddress set = memory_.pointer(vm, layout_.active_set);
    return {set, memory_.value(set, layout_.generation)};
  }

  KnownVm find_vm(int vmm) const {
    const std::vector<int> threads = threads_of(vmm);
    std::vector<KnownVm> found;
    HostAddress link = memory_.pointer(vm_list_, kFirstWord);
    for (size_t count = 0; link != vm_list_ && link.value != 0 && count < kMaxVms; ++count) {
      const HostAddress vm = link - layout_.next_vm.offset;
      const int creator = creator_of(vm);
      if (std::ranges::binary_search(threads, creator)) found.push_back({vm, creator});
      link = memory_.pointer(link, kFirstWord);
    }
    return found.size() == 1 ? found.front() : KnownVm{};
  }

  std::vector<HostAddress> slots_in(HostAddress set) const {
    std::vector<HostAddress> slots;
    const uint64_t count = std::min(memory_.value(set, layout_.array_count), kMaxSlotsListed);
    while (slots.size() < count) {
      slots.push_back(set + layout_.array.offset + (slots.size() * layout_.slot_size));
    }
    // A slot is in two sets, the active one and a spare, and has a node for each.
    const uint64_t node =
        layout_.nodes.offset + (memory_.value(set, layout_.node_index) * layout_.nodes.size / 2);
    const ByteBuffer buckets = memory_.copy(set + layout_.buckets.offset, layout_.buckets.size);
    for (ByteReader heads(buckets); !heads.at_end();) {
      for (HostAddress link(heads.u64()); link.value != 0 && slots.size() < kMaxSlotsListed;
           link = memory_.pointer(link, kFirstWord)) {
        slots.push_back(link - node);
      }
    }
    return slots;
  }

  KvmMemslots read_set(HostAddress set) const {
    std::vector<Memslot> writable;
    for (const HostAddress address : slots_in(set)) {
      const ByteBuffer slot = memory_.copy(address, layout_.slot_size);
      const GuestPhysical start(layout_.first_page.value_in(slot) * guest::kGuestPageSize);
      const Range range{start, start + (layout_.pages.value_in(slot) * guest::kGuestPageSize)};
      if (range.empty() || (layout_.flags.value_in(slot) & (KVM_MEM_READONLY | kBeingDeleted)) != 0)
        continue;
      writable.push_back({range, VmmAddress(layout_.in_vmm.value_in(slot))});
    }
    std::ranges::sort(writable, {}, [](const Memslot& memslot) { return memslot.guest.start; });
    writable.resize(std::min(writable.size(), KvmMemslots::kMost));
    return {std::move(writable)};
  }

  Kcore memory_;
  KvmLayout layout_;
  HostAddress vm_list_;
  std::map<int, KnownVm> known_;
};

MemslotReader::MemslotReader(const HostKernelFiles& files) {
  try {
    kernel_ = std::make_unique<HostKernel>(files);
  } catch (const Error& error) {
    obstacle_ = error.what();
  }
}

MemslotReader::~MemslotReader() = default;

std::optional<KvmMemslots> MemslotReader::read(int vmm) {
  return kernel_ ? kernel_->read(vmm) : std::nullopt;
}

void MemslotReader::forget(int vmm) {
  if (kernel_) kernel_->forget(vmm);
}

}  // namespace kvmprof::kvm
