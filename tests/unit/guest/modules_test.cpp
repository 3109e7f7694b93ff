#include "kvmprof/guest/modules/modules.h"

#include <gtest/gtest.h>

#include "kvmprof/base/error.h"
#include "kvmprof/guest/kernel/kernel_types.h"
#include "kvmprof/guest/kernel/kernel_watch.h"

#include "heard.h"
#include "modular_kernel.h"

namespace kvmprof::guest {
namespace {

using std::chrono::milliseconds;

struct GuestWithModules : testing::TestWithParam<KernelFlavour> {
  GuestWithModules() { guest.set_up_trampoline(); }

  GuestModules modules() { return read_guest_modules(*guest.kernel, diagnostics); }
  bool noted(std::string_view text) const { return told.find(text) != std::string::npos; }
  std::string address(uint64_t slot, uint64_t offset = 0) const {
    return fmt::format("{:x}", guest.slot(slot).value + offset);
  }

  // What SeaBIOS does at each start.
  void run_firmware(uint32_t time_of_day) { ram->write_word(GuestPhysical(0x46c), time_of_day, 4); }

  // "-gone +came", or "ended".
  std::string poll(int guest_time = 0) {
    const KernelChanges changes =
        watch.poll({[&] { return milliseconds(guest_time); }, [&] { return sampled_ips; }});
    std::string text = changes.kernel_ended ? "ended" : "";
    for (const auto& module : changes.gone) text += "-" + module->name;
    for (const auto& module : changes.came) text += "+" + module->name;
    return text;
  }

  std::shared_ptr<SparseRam> ram = std::make_shared<SparseRam>();
  ModularKernel guest{GetParam(), ram};
  std::vector<GuestVirtual> sampled_ips{GuestVirtual(0xf0000)};  // firmware
  std::string told;
  Diagnostics diagnostics{as_lines([this](std::string_view text) { told += text; })};
  KernelWatch watch{diagnostics};
};

INSTANTIATE_TEST_SUITE_P(Flavours, GuestWithModules,
                         testing::Values(KernelFlavour{8, true}, KernelFlavour{8, false},
                                         KernelFlavour{4, true}, KernelFlavour{4, false},
                                         KernelFlavour{8, false, false}),
                         [](const auto& test) {
                           return fmt::format("{}{}{}", test.param.has_type_table ? "" : "Rhel",
                                              test.param.has_mem_array ? "Mem" : "Layout",
                                              8 * test.param.word_size);
                         });

TEST_P(GuestWithModules, TypesAreFoundThroughAnonymousMembersAndTypedefs) {
  BtfBuilder& types = guest.types;
  const int pair = types.add_struct("pair", {{"low", types.integer}, {"high", types.pointer}});
  const int alias = btf__add_const(types.get(), btf__add_typedef(types.get(), "pair_t", pair));
  const int unnamed = types.add_struct("", {{"flag", types.character}, {"both", alias}});
  types.add_struct("outer", {{"first", types.integer}, {"", unnamed}});
  btf__add_field(types.get(), "bits", types.integer, 0, 3);
  btf__add_field(types.get(), "outside", types.integer, 8000, 0);
  guest.write(guest.at("__start_BTF"), types.bytes());

  const KernelTypes read(*guest.kernel);
  EXPECT_EQ(read.field("outer", "both.high").offset, 9U);
  EXPECT_EQ(read.field("outer", "both.high").size, GetParam().word_size);
  EXPECT_EQ(read.size("outer"), 9 + GetParam().word_size);
  EXPECT_EQ(read.enumerator("MODULE_STATE_GOING"), 2);
  for (const char* path : {"high", "first.low", "bits", "outside"}) {
    EXPECT_FALSE(read.find_field("outer", path)) << path;
  }
  EXPECT_THROW(read.size("absent"), Error);
}

TEST_P(GuestWithModules, TypesThatContainThemselvesEndTheSearch) {
  btf* const types = guest.types.get();
  const int self = btf__add_struct(types, "self", 8);
  for (int i = 0; i < 100; ++i) btf__add_field(types, nullptr, self, 0, 0);
  btf__add_field(types, "loop", self + 1, 0, 0);
  btf__add_typedef(types, "loop_t", self + 1);
  guest.write(guest.at("__start_BTF"), guest.types.bytes());
  EXPECT_FALSE(KernelTypes(*guest.kernel).find_field("self", "absent"));
  EXPECT_FALSE(KernelTypes(*guest.kernel).find_field("self", "loop.absent"));
}

// Not by libbpf, which writes the header of the kernel that it was built for.
TEST_P(GuestWithModules, TypesWithTheShortestHeaderAreRead) {
  const std::array<uint32_t, 6> header = {0x0001'eb9f, 24, 0, 40, 40, 12};
  const std::array<uint32_t, 4> integer = {1, 0x0100'0000, 4, 32};
  const std::array<uint32_t, 6> box = {5, 0x0400'0001, 16, 9, 1, 64};
  guest.write(guest.at("__start_BTF"), bytes_of(header));
  guest.write(guest.at("__start_BTF") + 24, bytes_of(integer));
  guest.write(guest.at("__start_BTF") + 40, bytes_of(box));
  guest.write(guest.at("__start_BTF") + 64, bytes_of("\0int\0box\0in"));

  const KernelTypes read(*guest.kernel);
  EXPECT_EQ(read.size("box"), 16U);
  EXPECT_EQ(read.field("box", "in").offset, 8U);
}

TEST_P(GuestWithModules, ModulesAreFoundWithoutDataSymbols) {
  const GuestVirtual link = guest.member(guest.load("fat", 0), "module.list");
  guest.set(link, "list_head.prev", guest.at("modules").value);
  guest.hide_in_code("modules", "module_get_kallsym");
  guest.write(guest.kernel->text.end, BtfBuilder(8).bytes());
  guest.forget("__start_BTF");
  guest.forget("init_task");
  EXPECT_EQ(modules().at(0)->name, "fat");
}

TEST_P(GuestWithModules, ModuleHasTextSymbolsBuildIdAndOrc) {
  const GuestVirtual arch = guest.member(guest.load("fat", 0, 0xab), "module.arch");
  guest.set(arch, "arch.num_orcs", 7);
  guest.set(arch, "arch.orc_unwind_ip", 0x1111);
  guest.set(arch, "arch.orc_unwind", 0x2222);
  guest.set(guest.load("early", 1), "module.state", ModularKernel::Unformed);

  const GuestModules found = modules();
  ASSERT_EQ(found.size(), 1U);
  const GuestModule& fat = *found[0];
  EXPECT_EQ(fat.text, (Range{guest.slot(0), guest.slot(0) + 0x1000}));
  EXPECT_EQ(fat.build_id.hex(), "abababababababababababababababababababab");
  EXPECT_EQ(std::tuple(fat.orc.count, fat.orc.addresses.value, fat.orc.rows.value),
            std::tuple(7U, 0x1111U, 0x2222U));
  std::string lines;
  append_kallsyms(fat.symbols, GetParam().word_size, fat.name, false, lines);
  EXPECT_EQ(lines, address(0, 0x10) + " t fat_open\t[fat]\n" + address(0, 0x10) +
                       " T fat_api\t[fat]\n" + address(0, 0x2000) + " d fat_data\t[fat]\n");
  EXPECT_EQ(told, "");
}

TEST_P(GuestWithModules, LinesAreThoseOfProcModules) {
  const GuestVirtual fat = guest.load("fat", 0);
  const GuestVirtual vfat = guest.load("vfat", 1);
  const GuestVirtual use = guest.slot(9);
  guest.set(use, "module_use.source_list", guest.member(fat, "module.source_list").value);
  guest.set(use, "module_use.source", vfat.value);
  guest.set(fat, "module.source_list", use.value);
  guest.set(fat, "module.refcnt", 2);
  guest.set(fat, "module.init", 1);
  guest.set(vfat, "module.state", ModularKernel::Coming);
  guest.set(vfat, "module.taints", 0x3001);
  guest.set_init_text(vfat, guest.slot(2), 0x1000);
  const GuestVirtual odd = guest.load("a\nb", 3);
  guest.set(odd, "module.state", ModularKernel::Going);
  guest.set(odd, "module.refcnt", 0);

  EXPECT_EQ(guest_proc_modules(*guest.kernel, diagnostics),
            fmt::format("a\\x0ab 16384 -1 - Unloading 0x{}\n"
                        "vfat 20480 0 - Loading 0x{} (POE+)\n"
                        "fat 16384 1 vfat,[permanent], Live 0x{}\n",
                        address(3), address(1), address(0)));
  EXPECT_EQ(told, "");

  guest.set(use, "module_use.source_list", use.value);
  EXPECT_NE(guest_proc_modules(*guest.kernel, diagnostics).find(" 1 vfat,[perm"),
            std::string::npos);
  EXPECT_TRUE(noted("module_users_damaged"));
}

TEST_P(GuestWithModules, WhatIsMissingIsNamed) {
  guest.load("fat", 0);
  guest.write_word(guest.at("__start_BTF") + 12, UINT32_MAX);
  EXPECT_TRUE(modules().empty() && noted("BTF is damaged"));
  guest.forget("__start_BTF");
  EXPECT_TRUE(modules().empty() && noted("CONFIG_DEBUG_INFO_BTF"));
  guest.forget("modules");
  EXPECT_TRUE(modules().empty() && noted("CONFIG_KALLSYMS_ALL"));
}

TEST_P(GuestWithModules, ListThatLoopsEndsWithANote) {
  const GuestVirtual last = guest.load("a", 0);
  guest.set(last, "module.list", guest.member(guest.load("b", 1), "module.list").value);
  EXPECT_EQ(modules().size(), 2U);
  EXPECT_TRUE(noted("module_list_damaged"));
}

TEST_P(GuestWithModules, HugeCountsCostOnlyThatModuleItsTables) {
  guest.load("sound", 0);
  guest.set(guest.load("exports", 1), "module.num_syms", UINT32_MAX);
  guest.set(guest.member(guest.load("symbols", 2), "module.arch"), "arch.num_orcs", UINT32_MAX);
  guest.set(guest.slot(2) + ModularKernel::kTable, "mod_kallsyms.num_symtab", UINT32_MAX);

  const GuestModules found = modules();
  ASSERT_EQ(found.size(), 3U);
  EXPECT_TRUE(found[0]->symbols.empty() && found[1]->symbols.empty());
  EXPECT_EQ(found[0]->orc.count, 0U);
  EXPECT_EQ(found[2]->symbols.size(), 3U);
  EXPECT_TRUE(noted("module_damaged symbols the modules' tables are impossibly large"));
}

// Lets the guest act just before one of the reads.
class RacingRam final : public PhysicalMemory {
 public:
  RacingRam(const SparseRam& ram, size_t read, std::function<void()> act)
      : ram_(ram), read_(read), act_(std::move(act)) {}

  bool read_all(std::span<const Piece> pieces) const override {
    if (reads++ == read_) act_();
    return ram_.read_all(pieces);
  }
  PhysicalRanges touched(Range<GuestPhysical> range) const override { return ram_.touched(range); }

  mutable size_t reads = 0;

 private:
  const SparseRam& ram_;
  size_t read_;
  std::function<void()> act_;
};

TEST_P(GuestWithModules, ModuleThatIsReplacedDuringAnyReadIsNeverAMixture) {
  const auto replace_by = [&](const std::string& name) {
    guest.unload_newest();
    guest.load(name, 0, static_cast<uint8_t>(name[0]));
  };
  guest.load("old", 0);
  for (size_t read = 0;; ++read) {
    replace_by("old");
    LinuxKernel kernel = *guest.kernel;
    const auto racing = std::make_shared<RacingRam>(*ram, read, [&] { replace_by("newer"); });
    kernel.memory = racing;
    const GuestModules found = read_guest_modules(kernel, diagnostics);
    if (racing->reads <= read) break;
    ASSERT_EQ(found.size(), 1U) << read;
    EXPECT_EQ(found[0]->name, "newer") << read;
    EXPECT_EQ(found[0]->symbols.at(0).name, "newer_open") << read;
    EXPECT_EQ(found[0]->build_id.bytes()[0], std::byte{'n'}) << read;
  }
  EXPECT_EQ(told, "");
}

TEST_P(GuestWithModules, WatchFollowsAModuleThroughItsLife) {
  guest.load("stays", 0);
  watch.follow(guest.kernel);
  EXPECT_EQ(poll(), "+stays");

  const GuestVirtual module = guest.load("fat", 1);
  guest.set(module, "module.state", ModularKernel::Unformed);
  guest.set_init_text(module, guest.slot(2), 0x1000);
  EXPECT_EQ(poll(), "");
  guest.set(module, "module.state", ModularKernel::Coming);
  EXPECT_EQ(poll(), "+fat");
  EXPECT_EQ(watch.modules()[0]->init_text.start, guest.slot(2));

  guest.set(module, "module.state", ModularKernel::Live);
  guest.set(module, "module.refcnt", 5);
  EXPECT_EQ(poll(), "");
  guest.set(module, "module.kallsyms", guest.slot(0).value + ModularKernel::kTable);
  EXPECT_EQ(poll(), "-fat+fat");
  guest.set_init_text(module, {}, 0);
  EXPECT_EQ(poll(), "-fat+fat");
  EXPECT_TRUE(watch.modules()[0]->init_text.empty());

  guest.unload_newest();
  EXPECT_EQ(poll(), "-fat");
}

TEST_P(GuestWithModules, WatchSeesAnotherModuleOrBuildAtTheSameAddress) {
  guest.load("one", 0);
  watch.follow(guest.kernel);
  EXPECT_EQ(poll(), "+one");
  guest.unload_newest();
  guest.load("two", 0);
  EXPECT_EQ(poll(), "-one+two");
  guest.unload_newest();
  guest.load("two", 0, 2);
  EXPECT_EQ(poll(), "-two+two");
}

TEST_P(GuestWithModules, QuietPollTakesThreeReadsAndTouchesNoNewPage) {
  for (uint64_t i = 0; i < 150; ++i) guest.load(fmt::format("m{}", i), i);
  ram->untouched_pages_read = 0;
  watch.follow(guest.kernel);
  EXPECT_EQ(watch.poll({[] { return milliseconds(0); }, {}}).came.size(), 150U);
  ram->reads = 0;
  EXPECT_EQ(poll(), "");
  EXPECT_EQ(ram->reads, 3U);
  EXPECT_EQ(ram->untouched_pages_read, 0U);
}

TEST_P(GuestWithModules, RemainsOfAnEarlierBootAreNotTakenForTheKernel) {
  run_firmware(100);
  guest.load("fat", 0);
  watch.follow(guest.kernel);
  EXPECT_EQ(poll(), "+fat");

  run_firmware(200);
  EXPECT_EQ(poll(), "ended-fat");
  EXPECT_FALSE(watch.accepts(*guest.kernel));
  guest.set("jiffies", 0x7654'3210);  // the boot loader reuses that page
  EXPECT_FALSE(watch.accepts(*guest.kernel));

  const ModularKernel next(GetParam(), ram, 1);
  EXPECT_FALSE(watch.accepts(*next.kernel));
  next.set_up_trampoline();
  EXPECT_TRUE(watch.accepts(*next.kernel));
  EXPECT_FALSE(kernel_runs(*guest.kernel));
}

TEST_P(GuestWithModules, KernelThatStartsOverInPlaceIsTakenAgainOnceItTicks) {
  watch.follow(guest.kernel);
  guest.set("jiffies", 10);
  EXPECT_EQ(poll(), "ended");
  EXPECT_FALSE(watch.accepts(*guest.kernel));
  guest.set("jiffies", 11);
  EXPECT_TRUE(watch.accepts(*guest.kernel));
}

TEST_P(GuestWithModules, KernelThatHandsOverWithoutFirmwareEnds) {
  watch.follow(guest.kernel);
  guest.set("panic_cpu", 0);
  EXPECT_EQ(poll(), "");
  guest.set("kexec_crash_image", 0x1000);
  EXPECT_EQ(poll(), "ended");

  guest.set("panic_cpu", UINT32_MAX);
  EXPECT_TRUE(kernel_runs(*guest.kernel));
  guest.set("system_state", 6);
  EXPECT_FALSE(kernel_runs(*guest.kernel));
}

TEST_P(GuestWithModules, ResetThatLeavesNoTraceShowsAsTimeWithoutTicks) {
  const GuestVirtual jiffies = guest.at("jiffies");
  guest.hide_in_code("jiffies", "jiffies_read");

  watch.follow(guest.kernel);
  EXPECT_EQ(poll(5000), "");
  guest.write_word(jiffies, 1025);
  EXPECT_EQ(poll(5100), "");
  EXPECT_EQ(poll(5110), "");  // idle
  EXPECT_EQ(poll(5210), "ended");
  EXPECT_TRUE(noted("jiffies_stood_still"));
}

TEST_P(GuestWithModules, KernelThatWasSeenAliveMaySpinWithInterruptsOff) {
  run_firmware(100);
  watch.follow(guest.kernel);
  EXPECT_EQ(poll(0), "");
  EXPECT_EQ(poll(100), "ended");

  watch.follow(guest.kernel);
  guest.set("jiffies", 1001);
  EXPECT_EQ(poll(200), "");
  EXPECT_EQ(poll(9000), "");
}

TEST_P(GuestWithModules, KernelInTroubleKeepsItsNamesWhileSamplesStayInItsCode) {
  guest.load("fat", 0);
  sampled_ips = {guest.kernel->text.start + 16, guest.slot(0) + 16};
  watch.follow(guest.kernel);
  EXPECT_EQ(poll(0), "+fat");
  EXPECT_EQ(poll(100), "");
  EXPECT_EQ(told, "");
  EXPECT_EQ(poll(1000), "");
  EXPECT_TRUE(noted("guest_stuck"));
  guest.set("panic_cpu", 0);
  EXPECT_EQ(poll(1100), "");
  EXPECT_TRUE(noted("guest_panicked"));

  sampled_ips.clear();  // paused
  EXPECT_EQ(poll(1100), "");
  sampled_ips = {guest.kernel->text.start, GuestVirtual(0xf0000)};
  EXPECT_EQ(poll(1200), "ended-fat");
}

TEST_P(GuestWithModules, RegistersTellADumpFromJustAfterAReset) {
  const GuestVirtual idt = guest.slot(0);
  const uint64_t handler = guest.kernel->text.start.value + 0x800;
  const GuestVirtual gate = idt + (GetParam().word_size * 2 * 14);
  guest.write(gate, bytes_of(std::array{(handler & 0xffff) | handler >> 16 << 48, handler >> 32}));
  const VcpuState running{.cr0 = 0x8000'0001,
                          .cr3 = guest.kernel->tables.root.value,
                          .cr4 = guest.wide() ? 0x20U : 0U,
                          .idt_base = idt.value,
                          .long_mode = guest.wide()};
  EXPECT_TRUE(kernel_runs(*guest.kernel, std::array{VcpuState{}, running}));
  EXPECT_FALSE(kernel_runs(*guest.kernel, std::array{VcpuState{}}));
}

}  // namespace
}  // namespace kvmprof::guest
