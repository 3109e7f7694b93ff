// The program is the C library, and libelf and libdw read both it and its excerpts.
#include "files/elf_excerpt.h"

#include <dlfcn.h>
#include <elfutils/libdw.h>
#include <gelf.h>

#include <set>

#include <gtest/gtest.h>

#include "kvmprof/base/os/file.h"

#include "holed_file.h"

namespace kvmprof::guest {
namespace {

// Its name, address and size.
using ExportedFunction = std::tuple<std::string, uint64_t, uint64_t>;

class ReadByLibelf {
 public:
  explicit ReadByLibelf(Bytes image) : image_(as_text(image)) {
    elf_version(EV_CURRENT);
    elf_.reset(elf_memory(image_.data(), image_.size()));
    cfi_.reset(dwarf_getcfi_elf(elf_.get()));
  }

  std::set<ExportedFunction> functions() const {
    std::set<ExportedFunction> found;
    GElf_Shdr header;
    for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf_.get(), section)) != nullptr;) {
      if (gelf_getshdr(section, &header)->sh_type != SHT_DYNSYM) continue;
      GElf_Sym symbol;
      for (int i = 0; gelf_getsym(elf_getdata(section, nullptr), i, &symbol) != nullptr; ++i) {
        const char* const name = elf_strptr(elf_.get(), header.sh_link, symbol.st_name);
        const bool is_function = GELF_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != 0;
        if (is_function && name != nullptr && *name != 0)
          found.emplace(name, symbol.st_value, symbol.st_size);
      }
    }
    return found;
  }

  // Where the row of call frame information for this address ends; zero for none.
  uint64_t row_end(uint64_t address) const {
    Dwarf_Frame* found = nullptr;
    if (!cfi_ || dwarf_cfi_addrframe(cfi_.get(), address, &found) != 0) return 0;
    const CHandle<Dwarf_Frame, std::free> row(found);
    Dwarf_Addr end = 0;
    dwarf_frame_info(found, nullptr, &end, nullptr);
    return end;
  }

 private:
  std::string image_;
  CHandle<Elf, elf_end> elf_;
  CHandle<Dwarf_CFI, dwarf_cfi_end> cfi_;
};

class ElfExcerptTest : public testing::Test {
 protected:
  static std::string read_c_library() {
    Dl_info library{};
    dladdr(dlsym(RTLD_DEFAULT, "gnu_get_libc_version"), &library);
    return read_file(library.dli_fname);
  }

  // Gives the shares of the functions that keep their names and their rules. None may get others.
  std::pair<double, double> kept_without(const std::function<bool(uint64_t)>& is_missing) {
    excerpt_ = ElfExcerpt::make(with_holes(as_bytes(file_), kGuestPageSize, is_missing)).value();
    const ReadByLibelf left(excerpt_.image);
    const std::set<ExportedFunction> all = whole_.functions();
    const std::set<ExportedFunction> named = left.functions();
    EXPECT_TRUE(std::ranges::includes(all, named));
    double with_rules = 0;
    for (const auto& [name, address, size] : all) {
      const uint64_t end = left.row_end(address);
      EXPECT_TRUE(end == 0 || end == whole_.row_end(address)) << name;
      with_rules += end == whole_.row_end(address) ? 1 : 0;
    }
    const auto count = static_cast<double>(all.size());
    return {static_cast<double>(named.size()) / count, with_rules / count};
  }

  std::string file_ = read_c_library();
  ReadByLibelf whole_{as_bytes(file_)};
  ElfExcerpt excerpt_;
};

TEST_F(ElfExcerptTest, OfAWholeFileHasAllNamesAndRulesAndNoCode) {
  EXPECT_EQ(kept_without([](uint64_t) { return false; }), std::pair(1.0, 1.0));
  EXPECT_TRUE(excerpt_.has_all_unwind_tables);
  EXPECT_LT(excerpt_.image.size(), file_.size() / 4);
}

TEST_F(ElfExcerptTest, NeedsNoSectionHeaders) {
  const uint64_t headers = ByteReader(as_bytes(file_)).at(offsetof(Elf64_Ehdr, e_shoff)).u64();
  EXPECT_EQ(kept_without([&](uint64_t page) { return page >= headers / kGuestPageSize; }),
            std::pair(1.0, 1.0));
}

TEST_F(ElfExcerptTest, KeepsWhatLiesBetweenHolesAndInventsNothing) {
  const uint64_t last = file_.size() / kGuestPageSize;
  double most_rules = 0;
  for (uint64_t phase = 0; phase < 3; ++phase) {
    const auto [names, rules] = kept_without(
        [&](uint64_t page) { return page > 0 && page + 2 < last && page % 3 == phase; });
    EXPECT_GT(names, 0.2);
    EXPECT_LT(names, 0.8);
    EXPECT_FALSE(excerpt_.has_all_unwind_tables);
    most_rules = std::max(most_rules, rules);
  }
  EXPECT_GT(most_rules, 0.4);
}

TEST_F(ElfExcerptTest, IsNothingWithoutTheFirstPage) {
  EXPECT_FALSE(ElfExcerpt::make(
      with_holes(as_bytes(file_), kGuestPageSize, [](uint64_t page) { return page == 0; })));
}

}  // namespace
}  // namespace kvmprof::guest
