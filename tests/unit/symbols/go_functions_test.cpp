#include <gtest/gtest.h>

#include "kvmprof/symbols/elf/elf_symbols.h"

#include "go_program.h"

namespace kvmprof::symbols {
namespace {

using GoNames = std::vector<std::string>;

// What each 32 bytes of .text are called, which must be the same for all of them.
GoNames go_names_in(const ElfImage& image, const std::string& table) {
  const SymbolTable symbols = read_elf_symbols(go_program_with(image, table));
  GoNames names(ElfImage::kTextSize / 32);
  for (const Symbol& symbol : symbols.symbols()) {
    EXPECT_EQ(symbol.start() % 32, 0);
    EXPECT_EQ(symbol.end() - symbol.start(), 32);
    names.at((symbol.start() - ElfImage::kTextAddress) / 32) = symbol.name();
  }
  return names;
}

GoNames eight_go_functions() {
  return {"main.a", "main.(*T).b", "main.c", "main.é", "main.e", "main.f", "main.g", "runtime.h"};
}

TEST(GoFunctions, AreReadInEitherClassAndByteOrder) {
  for (const ElfImage& image : {ElfImage{}, ElfImage{.word = 4}, ElfImage{.big_endian = true}}) {
    EXPECT_EQ(go_names_in(image, go_table_of(image, eight_go_functions())), eight_go_functions());
  }
}

TEST(GoFunctions, WithNoAddressInTheHeaderTheyMustFillTheText) {
  const ElfImage image;
  EXPECT_EQ(go_names_in(image, go_table_of(image, eight_go_functions(), 0)), eight_go_functions());
  EXPECT_EQ(go_names_in(image, go_table_of(image, {"main.a"}, 0)), GoNames(8));
  EXPECT_EQ(go_names_in(image, go_table_of(image, {"main.a"}, ElfImage::kTextAddress + 32)).at(1),
            "main.a");
}

// As a C linker leaves it: the table amid other data, and Go's code after that of C.
TEST(GoFunctions, AreFoundInAMergedSectionAndPlacedByTheRuntimesData) {
  constexpr uint64_t kTable = 0x500010;
  constexpr uint64_t kModule = 0x600000;
  constexpr uint64_t kCode = ElfImage::kTextAddress + 64;
  for (const bool is_relocated : {false, true}) {
    ElfImage image;
    const std::string table = go_table_of(image, {"main.a", "main.b"}, 0);
    std::string module(256, 0);
    std::string relocations;
    for (const auto& [index, value] :
         {std::pair{0UL, kTable}, {1, kTable + 72}, {20, kCode}, {22, kCode}}) {
      if (is_relocated) {
        relocations += image.number(kModule + (8 * index), 8) + image.number(R_X86_64_RELATIVE, 8) +
                       image.number(value, 8);
      } else {
        module.replace(8 * index, 8, image.number(value, 8));
      }
    }
    image.sections.insert(image.sections.end(), {{".data.rel.ro", SHT_PROGBITS, kTable - 16,
                                                  table.substr(0, 8) + "a decoy." + table},
                                                 {".go.buildinfo", SHT_PROGBITS, 0, ""},
                                                 {".noptrdata", SHT_PROGBITS, kModule, module},
                                                 {".rela.dyn", SHT_RELA, 0, relocations}});
    const SymbolTable symbols = read_elf_symbols(ElfImage::load(image.bytes()));
    ASSERT_EQ(symbols.symbols().size(), 2);
    EXPECT_EQ(symbols.symbols()[1].start(), kCode + 32);
    EXPECT_EQ(symbols.symbols()[1].name(), "main.b");
  }
}

TEST(GoFunctions, TheByteBeforeASignalsReturnAddressHasNoName) {
  const ElfImage image;
  const SymbolTable symbols = read_elf_symbols(
      go_program_with(image, go_table_of(image, {"runtime.cgoSigtramp", "runtime.sigreturn"})));
  EXPECT_NE(symbols.find(ElfImage::kTextAddress + 30), nullptr);
  EXPECT_EQ(symbols.find(ElfImage::kTextAddress + 31), nullptr);
}

TEST(GoFunctions, NoHoleOrCutGivesAWrongName) {
  const ElfImage image;
  const GoNames truth = eight_go_functions();
  const std::string whole = go_table_of(image, truth);
  const auto count_named = [&](const std::string& table) {
    const GoNames names = go_names_in(image, table);
    for (size_t index = 0; index < names.size(); ++index) {
      EXPECT_TRUE(names[index].empty() || names[index] == truth[index]) << names[index];
    }
    return 8 - std::ranges::count(names, "");
  };
  constexpr size_t kHeaderSize = 72;
  for (size_t at = kHeaderSize; at < whole.size(); ++at) {
    EXPECT_LT(count_named(whole.substr(0, at)), 8);
    const size_t size = std::min<size_t>(8, whole.size() - at);
    const auto named = count_named(std::string(whole).replace(at, size, size, '\xff'));
    EXPECT_TRUE(named >= 4 && named < 8) << at;
  }
}

}  // namespace
}  // namespace kvmprof::symbols
