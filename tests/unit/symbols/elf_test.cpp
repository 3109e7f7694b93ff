#include <link.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>

#include <gtest/gtest.h>

#include "kvmprof/symbols/elf/demangle.h"
#include "kvmprof/symbols/elf/elf_symbols.h"
#include "kvmprof/symbols/elf/vdso.h"
#include "kvmprof/symbols/find/binary.h"
#include "kvmprof/symbols/find/build_id_cache.h"

#include "dwarf/range_index.h"
#include "elf_image.h"
#include "heard.h"

namespace kvmprof::symbols {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

constexpr uint64_t kText = ElfImage::kTextAddress;

std::string name_at(const SymbolTable& table, uint64_t address) {
  const Symbol* const symbol = table.find(address);
  return symbol != nullptr ? std::string(symbol->name()) : "";
}

BuildId id_of(char fill) { return BuildId(as_bytes(std::string(BuildId::kMaxSize, fill))); }

SymbolTable symbols_of(const ElfImage& image) {
  return read_elf_symbols(ElfImage::load(image.bytes()));
}

std::string alias_kept(const std::vector<std::tuple<std::string, uint64_t, Binding>>& aliases) {
  SymbolTableBuilder builder;
  for (const auto& [name, size, binding] : aliases) {
    size > 0 ? builder.add(16, size, name, binding) : builder.add_unsized(16, 99, name, binding);
  }
  return name_at(std::move(builder).build(), 16);
}

TEST(SymbolTable, KeepsTheAliasThatPerfShows) {
  using enum Binding;
  EXPECT_EQ(alias_kept({{"label", 0, Global}, {"f", 4, Weak}}), "f");
  EXPECT_EQ(alias_kept({{"weak", 4, Weak}, {"_l", 4, Local}}), "_l");
  EXPECT_EQ(alias_kept({{"local", 4, Local}, {"_g", 4, Global}}), "_g");
  EXPECT_EQ(alias_kept({{"__longer", 4, Global}, {"_f", 4, Global}}), "_f");
  EXPECT_EQ(alias_kept({{"f", 4, Global}, {"longer", 4, Global}, {"ff", 4, Global}}), "longer");
  EXPECT_EQ(alias_kept({{"SyS_read", 4, Global}, {"sys_read", 4, Global}}), "sys_read");
  EXPECT_EQ(alias_kept({{"_Z1fiiiiiiii", 4, Global}, {"_Z4longv", 4, Global}}), "_Z4longv");
  EXPECT_EQ(alias_kept({{"first", 0, Global}, {"__last", 0, Local}}), "__last");
}

TEST(SymbolTable, UnsizedSymbolsEndAtTheNextOneOrTheirLimit) {
  SymbolTableBuilder builder;
  builder.add_unsized(30, 40, "last", Binding::Global);
  builder.add_unsized(10, 40, "first", Binding::Global);
  const SymbolTable table = std::move(builder).build();
  EXPECT_EQ(name_at(table, 9), "");
  EXPECT_EQ(name_at(table, 29), "first");
  EXPECT_EQ(name_at(table, 39), "last");
  EXPECT_EQ(name_at(table, 40), "");
}

TEST(SymbolTable, ALabelDoesNotRenameTheFunctionAroundIt) {
  SymbolTableBuilder builder;
  builder.add(10, 20, "function", Binding::Local);
  builder.add_unsized(15, 99, "retry", Binding::Global);
  const SymbolTable table = std::move(builder).build();
  EXPECT_EQ(name_at(table, 29), "function");
  EXPECT_EQ(name_at(table, 30), "");
}

TEST(SymbolTable, FindsTheInnermostOfOverlappingSymbols) {
  std::mt19937_64 random(1);  // NOLINT(cert-*, *-random-generator-seed): to be repeatable
  constexpr uint64_t kBase = 0xffffffff80ffff00;
  for (int round = 0; round < 50; ++round) {
    std::map<uint64_t, uint64_t> sizes;
    SymbolTableBuilder builder;
    for (int i = 0; i < 30; ++i) {
      const auto [entry, added] = sizes.emplace(kBase + (random() % 500), 1 + (random() % 80));
      if (added) builder.add(entry->first, entry->second, "f", Binding::Global);
    }
    const SymbolTable table = std::move(builder).build();
    for (uint64_t address = kBase; address < kBase + 600; ++address) {
      uint64_t expected = 0;
      for (const auto& [start, size] : sizes) {
        if (range_of(start, size).contains(address)) expected = start;
      }
      const Symbol* const found = table.find(address);
      ASSERT_EQ(found != nullptr ? found->start() : 0, expected);
    }
  }
}

TEST(Demangle, DropsParametersAndHashes) {
  EXPECT_EQ(demangle("_ZN3foo3barEi"), "foo::bar");
  EXPECT_EQ(demangle("_ZN3foo3barEi.cold"), "foo::bar");
  EXPECT_EQ(demangle("_Znwm@plt"), "operator new@plt");
  EXPECT_EQ(demangle("_ZN4core3fmt5write17h0123456789abcdefE"), "core::fmt::write");
  EXPECT_EQ(demangle("_RNvCs1DG234_7mycrate3foo"), "mycrate::foo");
  for (const char* name : {"", "main", "i", "_Z", "_Zx", "_R", "memcpy@@GLIBC_2.14"}) {
    EXPECT_EQ(demangle(name), name);
  }
}

TEST(Demangle, ReadsRustsImplementationsAndClosures) {
  EXPECT_EQ(demangle("_ZN3std2rt10lang_start28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE"),
            "std::rt::lang_start::{{closure}}");
  EXPECT_EQ(demangle("_RNvXNtNtNtCsgEmfK2I1SDS_4core3fmt3num3imphNtB6_7Display3fmt"),
            "<u8 as core::fmt::Display>::fmt");
  EXPECT_EQ(demangle("_RNvCs1DG234_7mycrate3foo.llvm.1234"), "mycrate::foo");
}

TEST(Demangle, LeavesWhatOnlyLooksLikeOcamlOrJava) {
  for (const char* name : {"caml", "camlInit", "camlInit.part.0", "caml_alloc__small", "Load;it",
                           "La/B;::run(I)V", "La/B;run(I", "La/B;run(Q)V", "L;run()V"}) {
    EXPECT_EQ(demangle(name), name);
  }
  // perf would give the brackets to the int.
  EXPECT_EQ(demangle("La/B;f([La/C;I)V"), "a.B.f(a.C, int)");
}

TEST(Demangle, LeavesNamesThatWouldNeverEnd) {
  // Each template argument holds the one before it twice.
  std::string doubling = "1BI1AIiiE";
  for (const char previous : "23456789ABCDEFGHIJKLMNOPQRSTUVWXY"s) {
    doubling += "S1_IS"s + previous + "_S" + previous + "_E";
  }
  for (const std::string& name :
       {"_Z1fI" + doubling + "EEvv", "_Z1fIDp" + doubling + "EEvv",
        "_RNvC1a1fINvC1a1gFGzzzzzzzzzz_EuE"s, "_Z1fIDp" + std::string(50000, 'P') + "iE"}) {
    EXPECT_EQ(demangle(name), name);
  }
}

TEST(RangeIndex, TakesTheHighestValueWhereRangesOverlap) {
  const RangeIndex index(
      {{{30, 50}, 2}, {{10, 40}, 0}, {{20, 25}, 3}, {{32, 35}, 1}, {{60, 60}, 4}});
  for (const auto& [address, value] :
       {std::pair(10U, 0U), {20, 3}, {24, 3}, {25, 0}, {30, 2}, {33, 2}, {49, 2}}) {
    EXPECT_EQ(index.find(address), value) << address;
  }
  for (const uint64_t address : {9U, 50U, 60U}) EXPECT_EQ(index.find(address), std::nullopt);
}

TEST(ElfFile, ReadsEitherClassAndByteOrder) {
  for (const auto& [word, big_endian] :
       {std::pair{4U, false}, {4U, true}, {8U, false}, {8U, true}}) {
    ElfImage image{.word = word, .big_endian = big_endian, .machine = EM_PPC};
    image.add_build_id(id_of('a'));
    image.add_symbols(SHT_SYMTAB, {{"sized", kText, 8},
                                   {"imported", kText + 8, 8, SHN_UNDEF},
                                   {"label", kText + 16, 0, 1, STT_NOTYPE}});
    image.add_symbols(SHT_DYNSYM, {{"exported", kText + 12, 4}});
    const auto file = ElfImage::load(image.bytes());
    ASSERT_TRUE(file);
    EXPECT_EQ(file->build_id(), id_of('a'));
    EXPECT_EQ(file->machine(), EM_PPC);
    EXPECT_EQ(file->address_of(FileOffset(ElfImage::kTextOffset + 5)), ElfAddress(kText + 5));
    EXPECT_EQ(file->offset_of(ElfAddress(kText)), FileOffset(ElfImage::kTextOffset));
    EXPECT_FALSE(file->offset_of(ElfAddress(kText + ElfImage::kTextSize)));

    const SymbolTable table = read_elf_symbols(file);
    EXPECT_EQ(name_at(table, kText + 7), "sized");
    EXPECT_EQ(name_at(table, kText + 8), "");
    EXPECT_EQ(name_at(table, kText + 12), "exported");
    EXPECT_EQ(name_at(table, kText + ElfImage::kTextSize - 1), "label");
    EXPECT_EQ(name_at(table, kText + ElfImage::kTextSize), "");
  }
}

TEST(ElfFile, GivesOnlyTheTextOfAModule) {
  ElfImage image{.type = ET_REL};
  image.sections.push_back({".init.text", SHT_PROGBITS, 0, std::string(64, 0)});
  image.add_symbols(SHT_SYMTAB, {{"work", 0, 8}, {"init_module", 0, 64, 2}, {"stub", 32, 0}});
  const SymbolTable table = symbols_of(image);
  EXPECT_EQ(name_at(table, 0), "work");
  EXPECT_EQ(name_at(table, 8), "");
  EXPECT_EQ(name_at(table, 40), "stub");
}

// The relocations are in another order than the entries, as they are in the C library.
ElfImage image_with_plt() {
  ElfImage image;
  const auto jump = [&](uint64_t from, uint64_t slot) {
    return "\xff\x25" + image.number(slot - from - 6, 4);
  };
  const auto relocation = [&](uint64_t slot, uint64_t symbol, uint64_t addend = 0) {
    return image.number(slot, 8) + image.number(symbol << 32, 8) + image.number(addend, 8);
  };
  const std::string endbr = "\xf3\x0f\x1e\xfa";
  image.sections.insert(
      image.sections.end(),
      {{".plt", SHT_PROGBITS, 0x100,
        jump(0x100, 0x908) + std::string(10, 0) + endbr + "\x41\xbb...." + jump(0x11a, 0x900) +
            endbr + "h" + image.number(1, 4) + std::string(7, 0)},
       {".plt.sec", SHT_PROGBITS, 0x200, endbr + "\xf2" + jump(0x205, 0x910) + std::string(5, 0)},
       {".plt.got", SHT_PROGBITS, 0x300, jump(0x300, 0x800) + ".." + jump(0x308, 0x808) + ".."},
       {".rela.plt", SHT_RELA, 0,
        relocation(0x900, 1) + relocation(0x908, 2) + relocation(0x910, 3)},
       {".rela.dyn", SHT_RELA, 0, relocation(0x808, 0, kText) + relocation(0x800, 3)}});
  image.add_symbols(SHT_DYNSYM, {{"read", 0, 0, SHN_UNDEF},
                                 {"write", 0, 0, SHN_UNDEF},
                                 {"free", 0, 0, SHN_UNDEF},
                                 {"strlen", kText, 8, 1, STT_GNU_IFUNC}});
  return image;
}

TEST(ElfFile, NamesPltEntriesByWhereTheyJump) {
  const SymbolTable table = symbols_of(image_with_plt());
  EXPECT_EQ(name_at(table, 0x10f), "write@plt");
  EXPECT_EQ(name_at(table, 0x110), "read@plt");
  EXPECT_EQ(name_at(table, 0x120), "write@plt");
  EXPECT_EQ(name_at(table, 0x200), "free@plt");
  EXPECT_EQ(name_at(table, 0x307), "free@plt");
  EXPECT_EQ(name_at(table, 0x308), "strlen@plt");
  EXPECT_EQ(name_at(table, 0x310), "");
}

TEST(ElfFile, SurvivesDamageToAnyByte) {
  EXPECT_FALSE(ElfImage::load(""));
  EXPECT_FALSE(ElfImage::load("!<arch>\n"));
  const std::string sound = image_with_plt().bytes();
  for (size_t position = 0; position < sound.size(); ++position) {
    std::string damaged = sound;
    damaged[position] = static_cast<char>(~damaged[position]);
    for (const std::string& bytes : {damaged, sound.substr(0, position)}) {
      const auto file = ElfImage::load(bytes);
      const SymbolTable table = file ? read_elf_symbols(file) : SymbolTable();
      for (const Symbol& symbol : table.symbols()) ASSERT_EQ(table.find(symbol.start()), &symbol);
    }
  }
}

class Files : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(root_.data()), nullptr);
    paths_ = {.buildid_dir = root_ + "/cache", .symfs = "", .debug_dir = root_ + "/debug"};
  }
  void TearDown() override { fs::remove_all(root_); }

  std::string write(const std::string& name, const std::string& contents) const {
    const fs::path path = root_ + name;
    fs::create_directories(path.parent_path());
    std::ofstream(path) << contents;
    return path;
  }

  static std::string program(char id, const std::string& function, uint32_t table = SHT_SYMTAB,
                             uint32_t text_type = SHT_PROGBITS) {
    ElfImage image;
    image.sections[1].type = text_type;
    image.add_build_id(id_of(id));
    image.add_symbols(table, {{function, kText, 8}});
    return image.bytes();
  }

  std::string first_function(const std::string& path, const BuildId& id) {
    const auto binary = Binary::find(path, id, paths_, diagnostics_);
    if (!binary) return "no file";
    const auto address = binary->address_of(FileOffset(ElfImage::kTextOffset));
    return address ? name_at(binary->symbols(), address->value) : "no address";
  }

  BuildIdCache cache() const { return BuildIdCache(paths_.buildid_dir); }

  std::string cached(char id, CachedFile kind) const {
    const UniqueFd fd = cache().open(id_of(id), kind);
    return fd ? read_file(path_of_fd(fd.get())) : "no entry";
  }

  // NOLINTBEGIN(*-non-private-member-variables-in-classes)
  std::string root_ = testing::TempDir() + "kvmprof-XXXXXX";
  SearchPaths paths_;
  std::string noted_;
  Diagnostics diagnostics_{as_lines([this](std::string_view note) { noted_ += note; })};
  // NOLINTEND(*-non-private-member-variables-in-classes)
};

TEST_F(Files, NamesAFunctionOfThisProgram) {
  uint64_t bias = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* program, size_t, void* result) {
        *static_cast<uint64_t*>(result) = program->dlpi_addr;
        return 1;
      },
      &bias);
  const auto binary = Binary::find(read_link("/proc/self/exe"), {}, paths_, diagnostics_);
  ASSERT_TRUE(binary);
  EXPECT_EQ(demangle(name_at(binary->symbols(), reinterpret_cast<uint64_t>(&id_of) + 1 - bias)),
            "kvmprof::symbols::(anonymous namespace)::id_of");
}

TEST_F(Files, NeverUsesAnotherBuild) {
  const std::string path = write("/app", program('b', "replacement"));
  EXPECT_EQ(first_function(path, {}), "replacement");
  EXPECT_EQ(first_function(path + " (deleted)", {}), "no file");
  EXPECT_EQ(first_function(path + " (deleted)", id_of('b')), "replacement");
  EXPECT_EQ(noted_, "");

  write("/cache/" + build_id_path(id_of('a')) + "/elf", program('b', "overwritten"));
  write("/debug" + path, program('b', "stale"));
  EXPECT_EQ(first_function(path, id_of('a')), "no file");
  EXPECT_NE(noted_.find(id_of('a').hex()), std::string::npos);

  ASSERT_TRUE(cache().store(id_of('a'), CachedFile::Elf, path, as_bytes(program('a', "first"))));
  EXPECT_EQ(first_function(path, id_of('a')), "first");
}

TEST_F(Files, FindsDebugFiles) {
  const std::string path = write("/app", program('a', "exported", SHT_DYNSYM));
  EXPECT_EQ(first_function(path, {}), "exported");
  write("/debug" + path, program('a', "by_path", SHT_SYMTAB, SHT_NOBITS));
  EXPECT_EQ(first_function(path, {}), "by_path");
  write("/debug/" + build_id_path(id_of('a')) + ".debug",
        program('a', "by_id", SHT_SYMTAB, SHT_NOBITS));
  EXPECT_EQ(first_function(path, {}), "by_id");
  EXPECT_EQ(first_function("/gone", id_of('a')), "by_id");
}

TEST_F(Files, StaysInsideSymfs) {
  const std::string outside = write("/app", program('a', "outside"));
  ASSERT_TRUE(cache().store(id_of('a'), CachedFile::Elf, outside, as_bytes(read_file(outside))));
  write("/image/bin/app", program('a', "inside"));
  paths_.symfs = root_ + "/image";
  EXPECT_EQ(first_function("/bin/app", id_of('a')), "inside");
  EXPECT_EQ(first_function(outside, id_of('a')), "no file");
  EXPECT_EQ(first_function("/../app", id_of('a')), "no file");
}

TEST_F(Files, UsesItsOwnVdsoOnlyForItsBuildId) {
  if (own_vdso().empty()) GTEST_SKIP() << "this process has no vdso";
  const BuildId id = ElfImage::load(as_text(own_vdso()))->build_id();
  const auto binary = Binary::find("[vdso]", id, paths_, diagnostics_);
  ASSERT_TRUE(binary);
  EXPECT_TRUE(std::ranges::any_of(binary->symbols().symbols(), [](const Symbol& symbol) {
    return symbol.name().ends_with("clock_gettime");
  }));
  EXPECT_FALSE(Binary::find("[vdso]", id_of('a'), paths_, diagnostics_));
  EXPECT_FALSE(Binary::find("[vdso]", {}, paths_, diagnostics_));
}

TEST_F(Files, CacheCopiesOnceAndStaysInside) {
  const std::string contents = program('a', "f");
  const UniqueFd original = open_regular_file(write("/app", contents));
  ASSERT_TRUE(cache().store(id_of('a'), CachedFile::Elf, "/../../bin/app", original.get()));
  write("/app", "overwritten in place");
  ASSERT_TRUE(cache().store(id_of('a'), CachedFile::Elf, "/bin/app", original.get()));
  EXPECT_EQ(cached('a', CachedFile::Elf), contents);
  EXPECT_EQ(cached('a', CachedFile::Debug), "no entry");
  EXPECT_EQ(read_link(root_ + "/cache/" + build_id_path(id_of('a'))),
            "../../bin/app/" + id_of('a').hex());
}

TEST_F(Files, CacheReadsOldEntriesAndKeepsKallsymsPrivate) {
  const std::string entry = "/cache/[kernel.kallsyms]/" + id_of('k').hex();
  write(entry, "old boot");
  EXPECT_EQ(cached('k', CachedFile::Kallsyms), "old boot");
  ASSERT_TRUE(
      cache().store(id_of('k'), CachedFile::Kallsyms, "[kernel.kallsyms]", as_bytes("new boot")));
  EXPECT_EQ(cached('k', CachedFile::Kallsyms), "new boot");
  EXPECT_EQ(fs::status(root_ + entry + "/kallsyms").permissions(), fs::perms{0600});

  write("/cache/" + build_id_path(id_of('a')), program('a', "old"));
  EXPECT_EQ(first_function("/gone", id_of('a')), "old");
}

}  // namespace
}  // namespace kvmprof::symbols
