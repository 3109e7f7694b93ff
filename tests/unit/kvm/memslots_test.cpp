#include "kvmprof/kvm/ram/memslots.h"

#include <elf.h>
#include <unistd.h>

#include <cstring>

#include <gtest/gtest.h>

#include "btf_builder.h"
#include "fake_tree.h"
#include "layouts.h"

namespace kvmprof::kvm {
namespace {

// A host's kernel with two VMs, of which this process made the second. The parameter says whether
// it keeps memslots in a hash table, or in an array as before Linux 5.17.
class HostWithVms : public testing::TestWithParam<bool> {
 protected:
  static constexpr uint64_t kVmList = 0xffff'8880'0000'1000;
  static constexpr uint64_t kOtherVm = kVmList + 0x100;
  static constexpr uint64_t kVm = kVmList + 0x200;
  static constexpr uint64_t kSet = kVmList + 0x300;

  HostWithVms() {
    const int word = btf_.pointer;
    const int link = btf_.add_struct("list_head", {{"next", word}, {"prev", word}});
    const int arch = btf_.add_struct("kvm_arch", {{"vm_type", word}});
    btf_.add_struct("kvm", {{"memslots", btf_.array(word, 2)},
                            {"vm_list", link},
                            {"arch", arch},
                            {"userspace_pid", btf_.integer}});
    const int slot =
        btf_.add_struct("kvm_memory_slot", {{GetParam() ? "id_node" : "other", btf_.array(link, 2)},
                                            {"base_gfn", word},
                                            {"npages", word},
                                            {"userspace_addr", word},
                                            {"flags", word}});
    btf_.add_struct("kvm_memslots", {{"generation", word},
                                     {GetParam() ? "node_idx" : "used_slots", word},
                                     {GetParam() ? "id_hash" : "memslots",
                                      GetParam() ? btf_.array(word, 2) : btf_.array(slot, 0)}});
    btf_.add_struct("module", {{"state", word}, {"kallsyms", word}});
    btf_.add_struct("mod_kallsyms", {{"symtab", word}, {"num_symtab", word}, {"strtab", word}});
    tree_.write("btf/vmlinux", as_text(btf_.bytes()));
    tree_.write("kallsyms", fmt::format("1 d acrn_vm_list\n{:x} d vm_list\t[kvm]\n", kVmList));

    put(kVmList, at(kOtherVm, "kvm.vm_list"));
    put(at(kOtherVm, "kvm.vm_list"), at(kVm, "kvm.vm_list"));
    put(at(kVm, "kvm.vm_list"), kVmList);
    put(at(kOtherVm, "kvm.userspace_pid"), INT32_MAX);
    put(at(kVm, "kvm.userspace_pid"), static_cast<uint64_t>(getpid()));
    put(at(kVm, "kvm.memslots"), kSet);
  }

  uint64_t at(uint64_t object, const std::string& member) const {
    return object + btf_.places.at(member).offset;
  }

  void put(uint64_t address, uint64_t value) {
    std::memcpy(&memory_[address - kVmList], &value, sizeof value);
    const Elf64_Ehdr header{
        .e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
        .e_type = ET_CORE,
        .e_phoff = sizeof header,
        .e_phentsize = sizeof(Elf64_Phdr),
        .e_phnum = 1};
    const Elf64_Phdr segment{.p_type = PT_LOAD,
                             .p_offset = sizeof header + sizeof segment,
                             .p_vaddr = kVmList,
                             .p_filesz = memory_.size()};
    tree_.write("kcore", fmt::format("{}{}{}", as_text(bytes_of(header)),
                                     as_text(bytes_of(segment)), memory_));
  }

  void add_slot(const Memslot& memslot, uint64_t flags = 0) {
    const uint64_t slot =
        kSet + (GetParam() ? 32 : 16) + (slots_++ * btf_.places.at("kvm_memory_slot").size);
    put(at(slot, "kvm_memory_slot.base_gfn"), memslot.guest.start.value / kPage);
    put(at(slot, "kvm_memory_slot.npages"), memslot.guest.size() / kPage);
    put(at(slot, "kvm_memory_slot.userspace_addr"), memslot.vmm.value);
    put(at(slot, "kvm_memory_slot.flags"), flags);
    put(at(kSet, "kvm_memslots.generation"), slots_);
    if (!GetParam()) return put(at(kSet, "kvm_memslots.used_slots"), slots_);
    put(at(kSet, "kvm_memslots.node_idx"), 1);
    put(slot + 16, std::exchange(first_node_, slot + 16));
    put(at(kSet, "kvm_memslots.id_hash") + 8, first_node_);
  }

  HostKernelFiles files() const {
    return {tree_.root() + "/kcore", tree_.root() + "/kallsyms", tree_.root() + "/btf",
            tree_.root() + "/this_module"};
  }

  FakeTree tree_;

 private:
  BtfBuilder btf_{8};
  std::string memory_ = std::string(kPage, '\0');
  uint64_t slots_ = 0;
  uint64_t first_node_ = 0;
};

TEST_P(HostWithVms, GivesWritableSlotsInOrderAndFollowsChanges) {
  const Memslot low{guest_range(0, kGiB), VmmAddress(0x7000'0000)};
  const Memslot dimm{guest_range(4 * kGiB, kMiB), VmmAddress(0x1000'0000)};
  add_slot(dimm);
  add_slot({guest_range(3 * kGiB, kMiB), VmmAddress(0x2000'0000)}, /*read-only*/ 2);
  MemslotReader reader(files());
  EXPECT_EQ(reader.obstacle(), "");
  EXPECT_EQ(reader.read(getpid()), KvmMemslots{{dimm}});
  EXPECT_EQ(reader.read(getppid()), std::nullopt);

  add_slot(low);
  put(at(kSet, "kvm_memslots.generation"), uint64_t{1} << 63);
  EXPECT_EQ(reader.read(getpid()), KvmMemslots{{dimm}});
  put(at(kSet, "kvm_memslots.generation"), 9);
  EXPECT_EQ(reader.read(getpid()), (KvmMemslots{{low, dimm}}));
}

TEST_P(HostWithVms, FindsTheListByTheModulesOwnSymbols) {
  constexpr uint64_t kModule = kVmList + 0x800;
  constexpr uint64_t kTables = kModule + 0x40;
  constexpr uint64_t kSymbols = kModule + 0x80;
  constexpr uint64_t kNames = kModule + 0x100;
  tree_.write("kallsyms", "");
  tree_.write("this_module", fmt::format("{:#x}\n", kModule));
  put(at(kModule, "module.kallsyms"), kTables);
  put(at(kTables, "mod_kallsyms.symtab"), kSymbols);
  put(at(kTables, "mod_kallsyms.num_symtab"), 2);
  put(at(kTables, "mod_kallsyms.strtab"), kNames);
  const auto put_symbol = [&](uint32_t index, const std::array<char, 8>& name, uint64_t address) {
    const Elf64_Sym symbol{
        .st_name = 8 * index, .st_info = STT_OBJECT, .st_value = address, .st_size = 16};
    uint64_t place = kSymbols + (index * sizeof symbol);
    for (ByteReader words(bytes_of(symbol)); !words.at_end(); place += 8) put(place, words.u64());
    put(kNames + symbol.st_name, std::bit_cast<uint64_t>(name));
  };
  put_symbol(0, {"vm_lock"}, kSet);
  put_symbol(1, {"vm_list"}, kVmList);
  const Memslot ram{guest_range(0, kGiB), VmmAddress(0x7000'0000)};
  add_slot(ram);
  EXPECT_EQ(MemslotReader(files()).read(getpid()), KvmMemslots{{ram}});
}

TEST_P(HostWithVms, KnowsAConfidentialVm) {
  put(at(kVm, "kvm.arch"), 4);
  EXPECT_TRUE(MemslotReader(files()).read(getpid()).value().is_confidential);
}

TEST_P(HostWithVms, SaysWhatStandsInTheWay) {
  tree_.write("kallsyms", "0000000000000000 d vm_list\t[kvm]\n");
  MemslotReader reader(files());
  EXPECT_NE(reader.obstacle().find("kptr_restrict"), std::string::npos);
  EXPECT_EQ(reader.read(getpid()), std::nullopt);
}

INSTANTIATE_TEST_SUITE_P(Layouts, HostWithVms, testing::Bool());

}  // namespace
}  // namespace kvmprof::kvm
