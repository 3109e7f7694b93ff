#include <gtest/gtest.h>

#include "kvmprof/guest/kernel/kernel_watch.h"
#include "kvmprof/guest/modules/modules.h"

#include "heard.h"
#include "untyped_kernel.h"

namespace kvmprof::guest {
namespace {

struct ModulesWithoutBtf : testing::TestWithParam<UntypedFlavour> {
  GuestModules modules() { return read_guest_modules(*guest.kernel, diagnostics); }
  bool noted(std::string_view text) const { return told.find(text) != std::string::npos; }
  static uint64_t word() { return GetParam().word_size; }

  static std::string symbols_of(const GuestModule& module) {
    std::string lines;
    append_kallsyms(module.symbols, word(), module.name, false, lines);
    return lines;
  }
  std::string true_symbols(const std::string& name, uint64_t index) const {
    const uint64_t base = guest.slot(index).value;
    return fmt::format("{1:x} t {0}_open\t[{0}]\n{2:x} T {0}_api\t[{0}]\n{3:x} d {0}_data\t[{0}]\n",
                       name, base + 0x10, base + 0x40, base + UntypedKernel::kData);
  }

  UntypedKernel guest{GetParam()};
  std::string told;
  Diagnostics diagnostics{as_lines([this](std::string_view text) { told += text; })};
};

INSTANTIATE_TEST_SUITE_P(
    Flavours, ModulesWithoutBtf,
    testing::Values(
        UntypedFlavour{.name = "Rhel8", .has_mem_array = false, .has_type_table = false},
        UntypedFlavour{.name = "Layout", .has_mem_array = false, .other_words = 31},
        UntypedFlavour{.name = "LayoutWithoutTree", .has_mem_array = false, .has_tree = false},
        UntypedFlavour{.name = "Layout32", .word_size = 4, .has_mem_array = false},
        UntypedFlavour{.name = "Mem"},
        UntypedFlavour{.name = "MemWithoutTree", .has_tree = false, .other_words = 12},
        UntypedFlavour{.name = "MemWithFlag", .has_rox_flag = true},
        UntypedFlavour{.name = "Mem32", .word_size = 4}),
    [](const auto& test) { return test.param.name; });

TEST_P(ModulesWithoutBtf, OneModuleIsEnough) {
  guest.insert("fat", 0);
  const GuestModules found = modules();
  ASSERT_EQ(found.size(), 1U) << told;
  const GuestModule& fat = *found[0];
  EXPECT_EQ(symbols_of(fat), true_symbols("fat", 0));
  EXPECT_EQ(fat.text, (Range{guest.slot(0), guest.slot(0) + UntypedKernel::kReadOnly}));
  const GuestVirtual orc = guest.slot(0) + UntypedKernel::kOrc;
  EXPECT_EQ(std::tuple(fat.orc.count, fat.orc.addresses, fat.orc.rows),
            std::tuple(7U, orc, orc + 28));
  EXPECT_EQ(told, "");
}

TEST_P(ModulesWithoutBtf, LinesAreThoseOfProcModules) {
  const GuestVirtual fat = guest.insert("fat", 0);
  const GuestVirtual vfat = guest.insert("vfat", 1);
  guest.add_use(vfat, fat);
  guest.put(fat, "exit", 0);
  guest.put(vfat, "taints", 0x3001);
  EXPECT_EQ(guest_proc_modules(*guest.kernel, diagnostics),
            fmt::format("vfat 16384 0 - Live 0x{:x} (POE)\n"
                        "fat 16384 1 vfat,[permanent], Live 0x{:x}\n",
                        guest.slot(1).value, guest.slot(0).value));
  EXPECT_EQ(told, "");
}

TEST_P(ModulesWithoutBtf, NoModuleMeansNoNote) {
  EXPECT_TRUE(modules().empty());
  EXPECT_EQ(told, "");
}

TEST_P(ModulesWithoutBtf, NameThatSysfsDoesNotConfirmIsNotBelieved) {
  guest.write(guest.place(guest.insert("fat", 0), "name"), as_bytes("cat"));
  EXPECT_TRUE(modules().empty());
  EXPECT_TRUE(noted("CONFIG_DEBUG_INFO_BTF") && noted("sysfs does not confirm")) << told;
}

TEST_P(ModulesWithoutBtf, TextWithoutTheModulesFunctionsIsNotBelieved) {
  guest.insert("fat", 0);
  guest.put(guest.insert("vfat", 1), GetParam().has_mem_array ? "size0" : "text_size0", 8);
  EXPECT_TRUE(modules().empty());
  EXPECT_TRUE(noted("not certain where their code lies")) << told;
}

TEST_P(ModulesWithoutBtf, LesserMemberThatIsNotFoundCostsOnlyItself) {
  guest.put(guest.insert("fat", 0), "orc_unwind", guest.slot(5).value);
  const GuestModules found = modules();
  ASSERT_EQ(found.size(), 1U);
  EXPECT_EQ(found[0]->orc.count, 0U);
  EXPECT_EQ(symbols_of(*found[0]), true_symbols("fat", 0));
  EXPECT_TRUE(noted("module_member_unknown ORC tables")) << told;
}

TEST_P(ModulesWithoutBtf, AnyWordThatIsOffGivesTheRightNamesOrNone) {
  const GuestVirtual module = guest.insert("fat", 0);
  const std::map<std::string, uint64_t> offsets = {
      {"fat_open", 0x10}, {"fat_api", 0x40}, {"fat_data", UntypedKernel::kData}};
  size_t named = 0;
  size_t refused = 0;
  for (GuestVirtual place = module; place < module + guest.struct_size(); place = place + word()) {
    const uint64_t right = guest.kernel->read_word(place).value();
    for (const uint64_t wrong : {uint64_t{0}, right + 1, guest.slot(0).value, module.value}) {
      guest.write_word(place, wrong);
      const GuestModules found = modules();
      ++(found.empty() ? refused : named);
      if (found.empty()) continue;
      ASSERT_EQ(found[0]->name, "fat") << place - module;
      ASSERT_EQ(found[0]->text.start, guest.slot(0)) << place - module;
      for (const GuestSymbol& symbol : found[0]->symbols) {
        ASSERT_EQ(symbol.address, guest.slot(0) + offsets.at(symbol.name)) << place - module;
      }
    }
    guest.write_word(place, right);
  }
  EXPECT_GT(named, refused);
  EXPECT_GT(refused, 20U);
}

TEST_P(ModulesWithoutBtf, WatchNamesTheFirstModuleOnceItHasLoaded) {
  guest.set_up_trampoline();
  KernelWatch watch(diagnostics);
  watch.follow(guest.kernel);
  const auto poll = [&] { return watch.poll({[] { return std::chrono::milliseconds(0); }, {}}); };
  EXPECT_TRUE(poll().came.empty());

  // While it initialises, its symbols are those in its init memory.
  const GuestVirtual fat = guest.insert("fat", 0);
  guest.put(fat, "kallsyms", guest.slot(9).value);
  EXPECT_TRUE(poll().came.empty());
  guest.put(fat, "kallsyms", guest.place(fat, "symtab").value);
  EXPECT_EQ(symbols_of(*poll().came.at(0)), true_symbols("fat", 0));

  guest.insert("vfat", 1);
  const KernelChanges changes = poll();
  ASSERT_EQ(std::pair(changes.gone.size(), changes.came.size()), std::pair(size_t{0}, size_t{1}));
  EXPECT_EQ(symbols_of(*changes.came[0]), true_symbols("vfat", 1));
  guest.unload_newest();
  EXPECT_EQ(poll().gone.at(0)->name, "vfat");
}

}  // namespace
}  // namespace kvmprof::guest
