#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include <gtest/gtest.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/base/vm_name.h"
#include "kvmprof/ksyms/find/kernel_finder.h"
#include "kvmprof/ksyms/ksyms_counters.h"
#include "kvmprof/symbols/find/build_id_cache.h"

#include "heard.h"
#include "match/kernel_match.h"
#include "parse/kallsyms_line.h"
#include "parse/kernel_symbols.h"

namespace kvmprof::ksyms {
namespace {

constexpr uint64_t kBoot = 0xffffffff91000000;
constexpr uint64_t kOtherBoot = 0xffffffffb5000000;
constexpr uint64_t kModule = 0xffffffffc0200000;
constexpr uint64_t kOtherModule = 0xffffffffc0400000;
constexpr uint64_t kTextSize = 0x200000;

// `work` lies `skew` bytes further on in another build.
std::string kallsyms(uint64_t text = kBoot, uint64_t module = kModule, uint64_t skew = 0) {
  std::string lines = "0000000000000000 A fixed_percpu_data\n";
  const auto add = [&](uint64_t address, std::string_view rest) {
    lines += fmt::format("{:016x} {}\n", address, rest);
  };
  add(text, "T _stext");
  add(text, "T _text");
  add(text + 0x100 + skew, "t __pfx_work");
  add(text + 0x110 + skew, "t work");
  add(text + 0x200, "T memcpy");
  add(text + 0x200, "T __memcpy");
  add(text + 0x280, "r constant");
  add(text + 0x300, "T hook");
  add(text + 0x300, "W default_hook");
  add(text + kTextSize, "T _etext");
  add(text + 0x300000, "D jiffies");
  add(text + 0x400000, "D _edata");
  add(text + 0x500000, "T _sinittext");
  add(text + 0x500010, "T start_kernel");
  add(text + 0x500100, "T _einittext");
  add(module + 0x40, "t disk_write\t[disk]");
  add(module, "t disk_read\t[disk]");
  add(module + 0x1000, "d disk_table\t[disk]");
  add(module + 0x8000, "t bpf_prog_6deef7357e7b4530\t[bpf]");
  return lines;
}

std::string module_list(uint64_t module) {
  return fmt::format("disk 16384 0 - Live {:#x} (E)\n", module);
}

std::string name_at(const symbols::PlacedSymbols& symbols, uint64_t address) {
  const symbols::Symbol* const symbol =
      symbols.table ? symbols.table->find(address - symbols.shift) : nullptr;
  return symbol != nullptr ? std::string(symbol->name()) : "";
}

std::string listing(const std::string& text) {
  const KernelSymbols kernel = parse_kallsyms(plain_text(text), "file");
  std::string all;
  for (const auto& table : {kernel.table, kernel.modules.at(0).table}) {
    for (const symbols::Symbol& symbol : table->symbols()) {
      all += fmt::format("{:x}-{:x} {}\n", symbol.start(), symbol.end(), symbol.name());
    }
  }
  return all;
}

std::string replaced(std::string_view text, char old, std::string_view with) {
  std::string result;
  for (const char c : text) result += c == old ? std::string(with) : std::string(1, c);
  return result;
}

BuildId id_of(std::string_view text) { return BuildId(as_bytes(text)); }

KernelFacts facts_at(uint64_t text, uint64_t size = kTextSize) {
  KernelFacts facts;
  facts.text = range_of(text, size);
  facts.reference_symbol = "_text";
  facts.reference_address = text;
  return facts;
}

TEST(Kallsyms, NamesCodeAndNothingElse) {
  const KernelSymbols kernel = parse_kallsyms(kallsyms(), "file");
  const symbols::PlacedSymbols symbols{kernel.table};
  EXPECT_EQ(kernel.text, range_of(kBoot, kTextSize));
  EXPECT_EQ(name_at(symbols, kBoot + 0x1ff), "work");
  EXPECT_EQ(name_at(symbols, kBoot + 0x290), "__memcpy");
  EXPECT_EQ(name_at(symbols, kBoot + kTextSize - 1), "default_hook");
  EXPECT_EQ(name_at(symbols, kBoot + kTextSize), "");
  EXPECT_EQ(name_at(symbols, kBoot + 0x300000), "");
  EXPECT_EQ(name_at(symbols, kBoot + 0x500020), "start_kernel");
  EXPECT_EQ(name_at(symbols, kBoot + 0x500100), "");
  ASSERT_EQ(kernel.modules.size(), 1);
  EXPECT_EQ(kernel.modules[0].code, range_of(kModule, 0x1000));
}

TEST(Kallsyms, ReadsTheSameHoweverItWasSaved) {
  const std::string plain = kallsyms();
  std::vector<std::string_view> lines = split(plain, '\n');
  std::string upper_case;
  for (const std::string_view line : lines) {
    upper_case +=
        fmt::format("{:016X}{}\n", parse_hex(line.substr(0, 16)).value_or(0), line.substr(16));
  }
  std::string utf16 = "\xff\xfe";
  for (const char c : plain) utf16 += {c, '\0'};
  const std::string prompted = "[sudo] password for me: " + plain.substr(plain.find('\n') + 1);
  std::ranges::reverse(lines);

  for (const std::string& variant :
       {replaced(plain, '\n', "\r\n"), replaced(plain, '\n', "\r"), replaced(plain, ' ', "\t"),
        "\xef\xbb\xbf" + plain, utf16, utf16.substr(3) + "\n", upper_case, join(lines, "\n"),
        prompted, "Welcome to a VM\n" + plain + "Connection to vm closed.\n"}) {
    EXPECT_EQ(listing(variant), listing(plain)) << printable(variant);
  }
}

TEST(Kallsyms, Takes32BitAddresses) {
  const auto kernel = parse_kallsyms("c1000000 T _text\nc1000010 T idle\nc1000020 T _etext", "map");
  EXPECT_EQ(name_at({kernel.table}, 0xc100001f), "idle");
}

TEST(Kallsyms, FindsOneAddress) {
  EXPECT_EQ(find_kallsyms_address(kallsyms(), "_etext"), kBoot + kTextSize);
  EXPECT_EQ(find_kallsyms_address(kallsyms(), "memcpy"), kBoot + 0x200);
  EXPECT_EQ(find_kallsyms_address(kallsyms(), "wor"), std::nullopt);
  EXPECT_EQ(find_kallsyms_address(kallsyms(), "disk_read"), std::nullopt);
}

TEST(Modules, ComeByAddress) {
  const auto modules =
      parse_modules("Password: b 8192 1 a, Live 0xC0002000\r\nbye\na 4096 0 - Loading 0xc0001000");
  ASSERT_EQ(modules.size(), 2);
  EXPECT_EQ(modules[0].name, "a");
  EXPECT_EQ(modules[1].name, "b");
  EXPECT_EQ(modules[1].range, (AddressRange{0xc0002000, 0xc0004000}));
}

TEST(VmName, IsANameAUuidOrAPid) {
  for (const char* selector : {"web1", "guest=web1", "42", "AB-12"}) {
    EXPECT_TRUE(names_vm(selector, 42, "web1", "ab-12")) << selector;
  }
  for (const char* selector : {"", "guest=", "web", "4"}) {
    EXPECT_FALSE(names_vm(selector, 42, "web1", "ab-12")) << selector;
    EXPECT_FALSE(names_vm(selector, 42, "", "")) << selector;
  }
}

TEST(KernelMatch, GoesByBuildIdSizeAndSamples) {
  KernelSymbols symbols = parse_kallsyms(kallsyms(), "file");
  const auto fits = [&](const KernelFacts& facts, const std::vector<uint64_t>& sampled = {}) {
    return match_kernel(symbols, facts, sampled).fits();
  };
  EXPECT_EQ(match_kernel(symbols, facts_at(kOtherBoot), {}).shift, kOtherBoot - kBoot);
  EXPECT_TRUE(fits(facts_at(kOtherBoot, 0x400000)));  // up to _edata
  EXPECT_FALSE(fits(facts_at(kOtherBoot, kTextSize + 1)));
  EXPECT_TRUE(fits({}, {kBoot + 0x120, kModule, 0x401000}));
  EXPECT_FALSE(fits({}, {kBoot + 0x120, kOtherBoot}));
  EXPECT_FALSE(fits({}, {kBoot + 0x120, kBoot + 0x300000}));
  EXPECT_FALSE(fits(facts_at(kOtherBoot), {kOtherBoot + 0x104}));
  EXPECT_TRUE(fits(facts_at(kOtherBoot), {kOtherBoot + 0x107}));  // call depth tracking

  KernelFacts facts = facts_at(kBoot);
  facts.build_id = symbols.build_id = id_of("one");
  EXPECT_TRUE(match_kernel(symbols, facts, {}).confirmed);
  facts.build_id = id_of("two");
  EXPECT_FALSE(fits(facts));
}

TEST(KernelMatch, RefusesSamplesInTheGapBetweenSections) {
  std::string whole = kallsyms();
  for (uint64_t i = 0; i < 20'000; ++i)
    whole += fmt::format("{:x} t f\n", kBoot + 0x1000 + (i * 16));
  const std::vector<uint64_t> sampled{kBoot + 0x120, kBoot + kTextSize - 8};
  EXPECT_FALSE(match_kernel(parse_kallsyms(whole, "whole"), {}, sampled).fits());
  EXPECT_TRUE(match_kernel(parse_kallsyms(kallsyms(), "trimmed"), {}, sampled).fits());
}

TEST(KernelMatch, AllowsForModulesWithoutKaslr) {
  const AddressRange text = range_of(0xffffffff81000000, kTextSize);
  EXPECT_TRUE(weigh_samples(std::vector{text.start, 0xffffffffa0001000}, text).confirms());
  EXPECT_TRUE(weigh_samples(std::vector{kOtherBoot}, text).contradicts);
}

TEST(KernelMatch, TellsStraysFromEvidenceAgainstAFile) {
  const AddressRange text = range_of(kBoot, kTextSize);
  const auto confirms = [&](size_t inside, size_t others, uint64_t at, AddressRange host = {}) {
    std::vector<uint64_t> sampled(inside, kBoot);
    sampled.insert(sampled.end(), others, at);
    return weigh_samples(sampled, text, host).confirms();
  };
  const uint64_t near = kBoot + (2 * kTextSize);
  EXPECT_TRUE(confirms(70, 30, kOtherBoot));
  EXPECT_FALSE(confirms(60, 40, kOtherBoot));
  EXPECT_TRUE(confirms(5, 95, kOtherBoot, range_of(kOtherBoot, kTextSize)));
  EXPECT_FALSE(confirms(90, 10, near));  // a larger kernel, or one that lies a little further on
  EXPECT_TRUE(confirms(90, 10, near, range_of(near, kTextSize)));
  EXPECT_FALSE(confirms(10, 90, near, range_of(near, kTextSize)));
  EXPECT_FALSE(confirms(90, 10, kOtherBoot, text));  // the host's own kallsyms
}

class Finder : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string file(const std::string& name, const std::string& contents) const {
    std::ofstream(folder_ + "/" + name) << contents;
    return folder_ + "/" + name;
  }

  KernelFinder finder() { return {files_, {.symfs = folder_}, diagnostics_}; }

  static GuestFacts guest_at(uint64_t text, bool recorded) {
    GuestFacts guest;
    guest.pid = 42;
    guest.name = "web1";
    guest.sampled = {text + 0x120, 0x401000};
    if (recorded) guest.own = facts_at(text);
    return guest;
  }

  std::string error() {
    try {
      finder();
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  }

  bool told(std::string_view words) const { return told_.find(words) != std::string::npos; }

  std::string folder_ = testing::TempDir() + "kernel-XXXXXX";
  KernelFiles files_;
  std::string told_;
  Diagnostics diagnostics_{as_lines([this](std::string_view note) { told_ += note; })};
};

TEST_F(Finder, NamesWhatIsWrongWithAFile) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "is empty"},
      {"0000000000000000 T _text\n", "are zero"},
      {module_list(kModule), "swapped"},
      {std::string(0x202, 'x') + "HdrS", "vmlinuz"},
      {"\x1f\x8b\x08", "compressed"},
      {"hello\n", "not a kallsyms"}};
  for (const auto& [contents, cause] : cases) {
    files_.guest_kallsyms = {{"", file("kallsyms", contents)}};
    EXPECT_NE(error().find(cause), std::string::npos) << cause << ": " << error();
  }
  files_.guest_kallsyms = {{"", file("kallsyms", kallsyms())}};
  for (const auto& [contents, cause] :
       {cases[0], {kallsyms(), "swapped"}, {"disk 16384 0 - Live 0x00000000\n", "are zero"}}) {
    files_.guest_modules = {{"", file("modules", contents)}};
    EXPECT_NE(error().find(cause), std::string::npos) << cause << ": " << error();
  }
}

TEST_F(Finder, PlacesModulesOfAnotherBootOnlyAtRecordedAddresses) {
  files_.guest_kallsyms = {{"", file("kallsyms", kallsyms())}};
  files_.guest_modules = {{"", file("modules", module_list(kModule))}};
  EXPECT_EQ(finder().find_guest(guest_at(kBoot, false)).modules.at(0).range.start, kModule);

  GuestFacts guest = guest_at(kOtherBoot, true);
  EXPECT_TRUE(finder().find_guest(guest).modules.empty());
  guest.own.modules = parse_modules(module_list(kOtherModule));
  const PlacedKernel kernel = finder().find_guest(guest);
  EXPECT_EQ(name_at(kernel.symbols, kOtherBoot + 0x120), "work");
  EXPECT_EQ(name_at(kernel.modules.at(0).symbols, kOtherModule + 0x40), "disk_write");

  guest.own.modules[0].range.end += 0x1000;  // another build of it
  EXPECT_EQ(finder().find_guest(guest).modules.at(0).symbols.table, nullptr);
}

TEST_F(Finder, LeavesOutAModuleListOfAnotherBoot) {
  files_.guest_kallsyms = {{"", file("kallsyms", kallsyms())}};
  files_.guest_modules = {{"", file("modules", module_list(kModule - 0x1000))}};
  EXPECT_EQ(finder().find_guest(guest_at(kBoot, false)).modules.at(0).range.start, kModule);
  EXPECT_TRUE(told(kModulesWithoutKallsyms.name)) << told_;
}

TEST_F(Finder, UsesNeitherOfTwoThatFitEqually) {
  files_.guest_kallsyms = {{"", file("a", kallsyms())},
                           {"", file("b", kallsyms(kBoot, kModule, 0x10))}};
  const PlacedKernel kernel = finder().find_guest(guest_at(kOtherBoot, true));
  EXPECT_EQ(kernel.symbols.table, nullptr);
  EXPECT_EQ(kernel.text.start, kOtherBoot);
  EXPECT_TRUE(told(kEqualRivals.name)) << told_;

  files_.guest_kallsyms.push_back({"", file("c", kallsyms(kOtherBoot))});
  EXPECT_EQ(name_at(finder().find_guest(guest_at(kOtherBoot, true)).symbols, kOtherBoot + 0x110),
            "work");
}

TEST_F(Finder, HoldsTheDefaultGuestToTheSamples) {
  files_.guest_kallsyms = {{"", file("kallsyms", kallsyms())}};
  GuestFacts guest = guest_at(kOtherBoot, false);
  guest.default_guest = facts_at(kBoot);
  const PlacedKernel kernel = finder().find_guest(guest);
  EXPECT_EQ(kernel.symbols.table, nullptr);
  EXPECT_TRUE(kernel.text.empty());
  EXPECT_TRUE(told("outside its text")) << told_;
}

TEST_F(Finder, DoesNotFavourTheFileThatTheRecorderDescribed) {
  KernelFinder reader = finder();
  reader.offer({.origin = "a", .kallsyms = kallsyms()});
  reader.offer(
      {.origin = "b", .kallsyms = "ffffffff91000000 T _text\nffffffff91400000 T _etext\n"});
  GuestFacts guest = guest_at(kBoot, false);
  guest.default_guest = facts_at(kBoot);
  EXPECT_EQ(reader.find_guest(guest).symbols.table, nullptr);
  EXPECT_TRUE(told(kEqualRivals.name)) << told_;
}

TEST(UnusedFiles, AreThoseThatServeNoRecording) {
  const UnusedGuestFiles unused = unused_by_all({{{"web1", "a", "first"}, {"db", "b", "first"}},
                                                 {{"db", "b", "second"}, {"db", "a", "second"}}});
  ASSERT_EQ(unused.size(), 1U);
  EXPECT_EQ(unused[0].path + " " + unused[0].why, "b first");

  Diagnostics diagnostics;
  note_unused(unused, diagnostics);
  EXPECT_EQ(diagnostics.times(kUnusedGuestFile.name), 1U);
  EXPECT_THROW(note_unused({{.is_root = true}}, diagnostics), Error);
}

TEST_F(Finder, ReadsBackWhatTheRecorderCarries) {
  files_.guest_kallsyms = {{"web1", file("kallsyms", kallsyms())}};
  files_.guest_modules = {{"42", file("modules", module_list(kModule))}};
  const GuestKernel carried = read_guest_kernels(files_, diagnostics_).at(0);
  EXPECT_EQ(carried.facts.text, range_of(kBoot, kTextSize));
  EXPECT_EQ(carried.symbols.kallsyms.find("jiffies"), std::string::npos);

  files_ = {};
  KernelFinder reader = finder();
  reader.offer(carried.symbols);
  const PlacedKernel kernel = reader.find_guest(guest_at(kBoot, false));
  EXPECT_EQ(name_at(kernel.symbols, kBoot + 0x120), "work");
  EXPECT_EQ(kernel.modules.at(0).range, range_of(kModule, 16384));

  files_.guest_kallsyms = {{"", "/dev/null"}};
  told_.clear();
  KernelFinder silenced = finder();
  silenced.offer(carried.symbols);
  EXPECT_EQ(silenced.find_guest(guest_at(kOtherBoot, true)).symbols.table, nullptr);
  EXPECT_EQ(told_, "");
}

TEST_F(Finder, FindsTheHostInTheCacheOrSaysWhyNot) {
  KernelFacts facts = facts_at(kOtherBoot);
  facts.build_id = id_of("some kernel");
  EXPECT_EQ(finder().find_host(facts).symbols.table, nullptr);
  EXPECT_TRUE(told(kHostKernelNotFound.name)) << told_;

  ASSERT_TRUE(symbols::BuildIdCache(folder_ + "/.debug")
                  .store(facts.build_id, symbols::CachedFile::Kallsyms, "[kernel.kallsyms]",
                         as_bytes(kallsyms())));
  EXPECT_EQ(name_at(finder().find_host(facts).symbols, kOtherBoot + 0x120), "work");
  files_.kallsyms = "/dev/null";
  EXPECT_EQ(finder().find_host(facts).symbols.table, nullptr);
}

}  // namespace
}  // namespace kvmprof::ksyms
