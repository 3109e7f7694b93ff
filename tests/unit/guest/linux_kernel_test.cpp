#include "kvmprof/guest/kernel/linux_kernel.h"

#include <array>
#include <memory>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "kvmprof/base/error.h"

#include "kernel_image.h"

namespace kvmprof::guest {
namespace {

using enum PageTables::Format;
using enum KernelRecipe::Addresses;
using Kind = KernelClue::Kind;

std::vector<KernelRecipe> releases() {
  const auto old = [](KernelRecipe recipe) {
    recipe.addresses_first = true;
    recipe.long_names = recipe.has_seqs = recipe.vmcoreinfo_has_kallsyms = false;
    return recipe;
  };
  return {
      old({.release = "4.19.0", .count_size = 8}),
      old({.release = "4.19.0-whole", .addresses = Whole, .count_size = 8}),
      old({.release = "4.19.0-686", .paging = TwoLevel, .addresses = FromBase, .alignment = 4}),
      old({.release = "5.4.0-686-whole", .paging = Pae, .addresses = Whole, .alignment = 4}),
      old({.release = "5.10.0", .paging = FiveLevel}),
      old({.release = "5.15.0-uniprocessor", .addresses = FromBase}),
      {.release = "6.1.0", .addresses_first = true, .has_seqs = false},
      {.release = "6.1.42", .paging = FiveLevel, .addresses_first = true},
      {.release = "6.1.42-686",
       .paging = Pae,
       .addresses = FromBase,
       .addresses_first = true,
       .alignment = 4},
      {.release = "6.6.0-whole", .addresses = Whole},
      {.release = "6.12.0"},
      {.release = "6.12.0-686", .paging = TwoLevel, .addresses = FromBase, .alignment = 4},
      {.release = "6.18.0", .paging = FiveLevel, .addresses = FromBase},
      {.release = "7.0.0", .addresses = FromItself, .alignment = 4},
      {.release = "7.0.0-686", .paging = Pae, .addresses = FromItself, .alignment = 4},
      {.release = "7.0.0-686-fixed", .paging = TwoLevel, .addresses = Whole, .alignment = 4},
      {.release = "7.2.0-markers", .addresses = FromItself, .alignment = 4, .marker_spacing = 64},
  };
}

std::string listing(const std::vector<GuestSymbol>& symbols) {
  std::string text;
  append_kallsyms(symbols, 8, "", false, text);
  return text;
}

class KernelInRam : public testing::Test {
 public:
  std::shared_ptr<const LinuxKernel> find() { return find_by(search_for_kernels); }

  std::shared_ptr<const LinuxKernel> find_by(const auto& route) {
    std::shared_ptr<const LinuxKernel> kernel;
    route(*ram, [&](const KernelClue& clue) {
      try {
        kernel = LinuxKernel::open(ram, clue);
      } catch (const Error& error) {
        refusals.emplace_back(error.what());
      }
      return !kernel;
    });
    return kernel;
  }

  std::shared_ptr<SparseRam> ram = std::make_shared<SparseRam>();
  std::vector<std::string> refusals;
};

TEST_F(KernelInRam, IsFoundInEachLayoutByEachRoute) {
  for (KernelRecipe recipe : releases()) {
    for (unsigned variant = 0; variant < 8; ++variant) {
      recipe.has_vmcoreinfo = (variant & 1) != 0;
      recipe.all_symbols = (variant & 2) != 0;
      recipe.functions = 1500 + (variant / 4);  // an odd count is padded
      SCOPED_TRACE(fmt::format("{}, variant {}", recipe.release, variant));
      ram = std::make_shared<SparseRam>();
      const KernelImage image(*ram, recipe);
      ram->untouched_pages_read = 0;

      const std::shared_ptr<const LinuxKernel> kernel = find();
      ASSERT_TRUE(kernel) << testing::PrintToString(refusals);
      const bool has_keys = recipe.has_vmcoreinfo && recipe.vmcoreinfo_has_kallsyms;
      EXPECT_EQ(kernel->clue.kind, has_keys ? Kind::Vmcoreinfo : Kind::TokenTable);
      EXPECT_TRUE(listing(kernel->symbols.unpack()) == listing(image.symbols));
      EXPECT_EQ(kernel->tables, image.space.tables());
      EXPECT_EQ(kernel->word_size, image.word_size);
      EXPECT_EQ(kernel->text, (Range{image.start, image.start + KernelImage::kTextSize}));
      EXPECT_EQ(kernel->release, recipe.release);
      EXPECT_EQ(as_text(kernel->build_id.bytes()), KernelImage::kBuildId);
      EXPECT_EQ(ram->untouched_pages_read, 0U);
    }
  }
}

TEST_F(KernelInRam, IsFoundInEachLayoutFromItsTrampoline) {
  for (KernelRecipe recipe : releases()) {
    // Whole addresses of 64 bits do not look like offsets, and are left to the search.
    if (recipe.addresses == Whole && recipe.paging >= FourLevel) continue;
    SCOPED_TRACE(recipe.release);
    recipe.functions = 16'000;
    recipe.has_vmcoreinfo = false;
    recipe.all_symbols = recipe.paging != FiveLevel;
    ram = std::make_shared<SparseRam>();
    KernelImage image(*ram, recipe);
    EXPECT_FALSE(find_by(follow_trampolines));
    image.write_trampoline();

    const std::shared_ptr<const LinuxKernel> kernel = find_by(follow_trampolines);
    ASSERT_TRUE(kernel) << testing::PrintToString(refusals);
    EXPECT_TRUE(listing(kernel->symbols.unpack()) == listing(image.symbols));
    EXPECT_EQ(kernel->tables, image.space.tables());
  }
}

TEST_F(KernelInRam, TrampolineLeadsPastAnEarlierBootAndNeedsNoOtherRam) {
  const KernelImage earlier(*ram,
                            {.release = "6.1.0", .functions = 16'000, .load_address = 0x1000000});
  KernelImage later(*ram, {.release = "6.12.0", .functions = 16'000, .load_address = 0x9000000});
  later.write_trampoline();
  ram->discard(KernelImage::kHighTables);
  const std::shared_ptr<const LinuxKernel> kernel = find_by(follow_trampolines);
  ASSERT_TRUE(kernel);
  EXPECT_EQ(kernel->release, "6.12.0");
  EXPECT_TRUE(refusals.empty());
}

TEST_F(KernelInRam, IsNamedByVmcoreinfoWhenItsImageDoesNotTell) {
  const KernelImage image(*ram, {});
  ram->write(image.physical + KernelImage::kBanner, ByteBuffer(0x200));
  std::array<std::byte, kGuestPageSize> page{};
  ram->read(image.vmcoreinfo, page);
  ram->write(image.vmcoreinfo + as_text(page).find('\0'), as_bytes("BUILD-ID=00ff12\n"));
  const std::shared_ptr<const LinuxKernel> kernel = find();
  ASSERT_TRUE(kernel);
  EXPECT_EQ(kernel->release, "6.12.0");
  EXPECT_EQ(kernel->build_id.hex(), "00ff12");
}

TEST_F(KernelInRam, IsNotTheOneThatAnEarlierBootLeft) {
  const KernelImage earlier(*ram, {.release = "6.1.0", .load_address = 0x1000000});
  KernelImage later(*ram, {.release = "6.12.0", .load_address = 0x9000000});
  later.write_trampoline();
  const std::shared_ptr<const LinuxKernel> kernel = find();
  ASSERT_TRUE(kernel);
  EXPECT_EQ(kernel->release, "6.12.0");
  EXPECT_EQ(refusals, std::vector<std::string>{"it is left over from an earlier boot"});
}

TEST_F(KernelInRam, IsRefusedWhenAPartOfTheRamIsMissingOrAnother) {
  const KernelImage image(*ram, {.paging = TwoLevel, .addresses = FromBase, .alignment = 4});
  ram->discard(KernelImage::kHighTables);
  EXPECT_FALSE(find());
  EXPECT_EQ(refusals.at(0), "its page tables above 0x80000000 are missing");

  ram = std::make_shared<SparseRam>();
  const KernelImage other(*ram, {});
  ram->write(KernelImage::kHighTables.start, as_bytes(std::string(1 << 16, 'a')));
  EXPECT_FALSE(find());
  EXPECT_EQ(refusals.back(), "its page table at 0x80001000 is garbled");
}

TEST_F(KernelInRam, IsFoundBehindThousandsOfFalseVmcoreinfos) {
  const KernelImage image(*ram, {});
  for (uint64_t page = 0; page < 3000; ++page) {
    ram->write(GuestPhysical(0x100000 + (page * kGuestPageSize)),
               as_bytes(fmt::format("OSRELEASE=1\nSYMBOL(kallsyms_names)=1\nNUMBER(phys_base)={}\n"
                                    "SYMBOL(swapper_pg_dir)=ffffffff80000000\n",
                                    page << 52)));
  }
  const std::shared_ptr<const LinuxKernel> kernel = find();
  ASSERT_TRUE(kernel);
  EXPECT_EQ(kernel->release, "6.12.0");
  EXPECT_LE(refusals.size(), 16U);
}

TEST_F(KernelInRam, IsFoundBehindThousandsOfFalseTokenTables) {
  const KernelImage image(*ram, {.has_vmcoreinfo = false, .functions = 12000});
  ByteBuffer tokens(image.table("offsets") - image.table("token_table"));
  ram->read(image.table("token_table"), tokens);
  for (uint64_t copy = 0; copy < 3000; ++copy) {
    ram->write(GuestPhysical(0x100000 + (copy * kGuestPageSize)), tokens);
  }
  EXPECT_TRUE(find());

  refusals.clear();
  ram->discard({image.physical, image.physical + (4 << 20)});
  EXPECT_FALSE(find());
  EXPECT_EQ(refusals.size(), 16U);
}

TEST_F(KernelInRam, IsRefusedForAFalseCount) {
  const KernelImage image(*ram, {});
  for (const uint64_t count : {0UL, 1000UL, 1UL << 20, 0xffffffffUL}) {
    ram->write_word(image.table("num_syms"), count, 4);
    EXPECT_FALSE(find()) << count;
  }
}

TEST_F(KernelInRam, IsRefusedForAddressesOutOfOrder) {
  const KernelImage image(*ram, {});
  ram->write_word(image.table("offsets") + 400, 0xfff00000, 4);
  EXPECT_FALSE(find());
  EXPECT_EQ(refusals.at(0), "the addresses in its kallsyms are in no known encoding");
}

TEST_F(KernelInRam, TakesFewReadsThoughItsTablesLoop) {
  const KernelImage image(*ram, {.paging = FiveLevel});
  for (uint64_t entry = 1; entry < 500; ++entry) {
    ram->write_word(image.space.tables().root + (8 * entry), image.space.tables().root.value | 3);
  }
  ram->reads = 0;
  EXPECT_TRUE(find());
  EXPECT_LT(ram->reads, 1000U);
}

TEST(KallsymsLines, AreThoseOfProcAndCannotBeBroken) {
  const std::vector<GuestSymbol> symbols{{GuestVirtual(0xc1000), 't', "a b\nffff T c"},
                                         {GuestVirtual(0xc2000), 'd', "data"},
                                         {GuestVirtual(0xc3000), '\n', "odd"}};
  std::string text;
  append_kallsyms(symbols, 4, "my\nmodule", true, text);
  append_kallsyms(std::span(symbols).subspan(1), 8, "", false, text);
  EXPECT_EQ(text,
            "000c1000 t a\\x20b\\x0affff\\x20T\\x20c\t[my\\x0amodule]\n"
            "00000000000c2000 d data\n"
            "00000000000c3000 ? odd\n");
}

TEST(KallsymsLines, EscapeAnyOddByteAnywhereInALongName) {
  for (int byte = 0; byte < 256; ++byte) {
    for (size_t place = 0; place < 19; ++place) {
      std::string name(19, 'x');
      name[place] = static_cast<char>(byte);
      const std::string line =
          list_moved_text(PackedSymbols({{GuestVirtual(0xfedc'ba98'7654'3200), 'T', name}}), 0x10);
      ASSERT_EQ(line == "fedcba9876543210 T " + name + "\n", byte > ' ' && byte <= '~') << byte;
    }
  }
}

}  // namespace
}  // namespace kvmprof::guest
