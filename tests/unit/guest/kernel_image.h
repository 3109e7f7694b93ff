// A Linux kernel in a guest's RAM, with kallsyms as each release's build lays it out.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "kvmprof/guest/kernel/linux_kernel.h"

#include "guest_image.h"

namespace kvmprof::guest {

struct KernelRecipe {
  enum class Addresses : uint8_t { AbsolutePerCpu, FromBase, FromItself, Whole };

  std::string release = "6.12.0";
  PageTables::Format paging = PageTables::Format::FourLevel;
  Addresses addresses = Addresses::AbsolutePerCpu;
  bool addresses_first = false;
  size_t count_size = 4;  // also of a marker
  size_t alignment = 8;
  bool long_names = true;
  bool has_seqs = true;
  size_t marker_spacing = 256;
  bool all_symbols = true;
  bool has_vmcoreinfo = true;
  bool vmcoreinfo_has_kallsyms = true;
  size_t functions = 1500;
  uint64_t load_address = 0x7200000;
};

class KernelImage {
 public:
  static constexpr std::string_view kBuildId = "twenty bytes of hash";
  // From the start of the image.
  static constexpr uint64_t kTextSize = 0x100000;
  static constexpr uint64_t kVdso = 0x101000;
  static constexpr uint64_t kBanner = 0x104000;
  static constexpr uint64_t kNotes = 0x104100;
  static constexpr uint64_t kKallsyms = 0x1fc008;
  static constexpr uint64_t kTopTable = 0x300000;
  // The page tables that are not in the image.
  static constexpr Range<GuestPhysical> kHighTables{GuestPhysical(0x8000'0000),
                                                    GuestPhysical(0x8010'0000)};

  KernelImage(SparseRam& ram, KernelRecipe recipe)
      : ram_(ram),
        recipe_(std::move(recipe)),
        word_size(recipe_.paging < PageTables::Format::FourLevel ? 4 : 8),
        physical(recipe_.load_address),
        start(word_size == 8 ? 0xffffffff9a400000 : 0xc0000000 + physical.value),
        vmcoreinfo(physical - 0x5000),
        space(ram, {recipe_.paging, physical + kTopTable}, physical + kTopTable + 0x2000) {
    map_image();
    list_symbols();
    write_identity();
    write_kallsyms();
    if (recipe_.has_vmcoreinfo) write_vmcoreinfo();
  }

  GuestPhysical table(const std::string& name) const {
    return physical + kKallsyms + labels_.at(name);
  }

  // What makes this the kernel that booted last.
  void write_trampoline() {
    if (word_size == 4) {
      ram_.write_word(GuestPhysical(0x9d000), (physical.value + 0x100) | uint64_t{31} << 48);
      return ram_.write_word(GuestPhysical(0x9d008), physical.value + kTopTable - 0x100);
    }
    uint64_t last = 0;
    ram_.read(space.tables().root + 0xff8, mutable_bytes_of(last));
    ram_.write_word(GuestPhysical(0x9c000), physical.value + 0x380063);
    ram_.write_word(GuestPhysical(0x9cff8), last);
  }

 private:
  void map_image() {
    const uint64_t large = recipe_.paging == PageTables::Format::TwoLevel ? 4 << 20 : 2 << 20;
    for (uint64_t at = 0; at < kTopTable; at += 0x1000) {
      if ((physical.value + at) % large == 0) {
        space.map(start + at, physical + at, 0, 2);
        at += large - 0x1000;
      } else {
        space.map(start + at, physical + at);
      }
    }
    if (!translate(ram_, space.tables(), start + kTopTable)) {
      space.map(start + kTopTable, physical + kTopTable);
    }
    space.map(GuestVirtual(word_size == 8 ? 0xffffffffff579000 : 0xfffff000), physical);  // fixmap
    space.allocate_from(kHighTables.start);
    const GuestVirtual vmalloc(word_size == 8 ? 0xffffc90000000000 : 0xf8000000);
    for (uint64_t vma = 0; vma < 4; ++vma) space.write(vmalloc + (vma << 22), as_bytes("stack"));
  }

  void list_symbols() {
    if (recipe_.all_symbols && recipe_.addresses == KernelRecipe::Addresses::AbsolutePerCpu) {
      symbols = {{GuestVirtual(0), 'A', "__per_cpu_start"},
                 {GuestVirtual(0x1fb80), 'A', "current_task"}};
    }
    symbols.push_back({start, 'T', "_stext"});
    symbols.push_back({start, 'T', "_text"});
    for (size_t number = 1; number <= recipe_.functions; ++number) {
      const bool is_long = recipe_.long_names && number % 500 == 0;
      symbols.push_back(
          {start + (64 * number) + (number % 3 * 16), "tTW"[number % 3],
           fmt::format("sys_call_{}{}", number, std::string(is_long ? 400 : 0, 'x'))});
    }
    symbols.push_back({start + kTextSize, 'T', "_etext"});
    if (recipe_.all_symbols) {
      symbols.push_back({start + kBanner, 'D', "linux_banner"});
      symbols.push_back({start + kNotes, 'R', "__start_notes"});
      symbols.push_back({start + kNotes + 36, 'R', "__stop_notes"});
      symbols.push_back(
          {start + kTopTable, 'D', word_size == 8 ? "init_top_pgt" : "swapper_pg_dir"});
    }
    symbols.push_back({start + 0x390000, 'T', "_sinittext"});
  }

  void write_identity() {
    const auto write_note = [&](uint64_t at, std::string_view id) {
      ByteBuffer bytes;
      ByteWriter note(bytes);
      for (const uint32_t word : {4U, 20U, 3U}) note.u32(word);
      note.c_string("GNU");
      note.bytes(as_bytes(id));
      ram_.write(physical + at, bytes);
    };
    ram_.write(physical + kVdso, as_bytes("\177ELF"));
    write_note(kVdso + 0x540, "the id of the vdso..");
    ram_.write(physical + kBanner - 0x100, as_bytes("Linux version %s (unknown)"));
    ram_.write(physical + kBanner, as_bytes("Linux version " + recipe_.release + " (a@b) #1\n"));
    write_note(kNotes, kBuildId);
  }

  // Each character is its own token, and token 1 is the common start of the names.
  static std::string token_text(size_t number) {
    if (number == 1) return "sys_call_";
    if (number > ' ' && number <= '~') return {static_cast<char>(number)};
    return fmt::format("t{}", number);
  }

  void label(const std::string& name) {
    out_.zeros(align_up(out_.size(), recipe_.alignment) - out_.size());
    labels_[name] = out_.size();
  }

  void put(uint64_t value, size_t size) { out_.bytes(bytes_of(value).first(size)); }

  void write_addresses() {
    using enum KernelRecipe::Addresses;
    const bool is_wide = recipe_.addresses == Whole && word_size == 8;
    label(is_wide ? "addresses" : "offsets");
    for (const GuestSymbol& symbol : symbols) {
      const uint64_t address = symbol.address.value;
      switch (recipe_.addresses) {
        case Whole:
          put(address, word_size);
          break;
        case FromBase:
          put(address - start.value, 4);
          break;
        case FromItself:
          put(address - (start.value + kKallsyms + out_.size()), 4);
          break;
        case AbsolutePerCpu:
          put(symbol.type == 'A' ? address : start.value - address - 1, 4);
          break;
      }
    }
    if (recipe_.addresses == FromBase || recipe_.addresses == AbsolutePerCpu) {
      label("relative_base");
      put(start.value, word_size);
    }
  }

  void write_names() {
    label("num_syms");
    put(symbols.size(), recipe_.count_size);
    label("names");
    std::vector<size_t> markers;
    for (size_t number = 0; number < symbols.size(); ++number) {
      if (number % recipe_.marker_spacing == 0) markers.push_back(out_.size() - labels_["names"]);
      std::string name = symbols[number].type + symbols[number].name;
      if (name.find(token_text(1)) == 1) name.replace(1, token_text(1).size(), "\1");
      if (name.size() < 128) {
        put(name.size(), 1);
      } else {
        put(0x80 | (name.size() % 128) | (name.size() / 128 << 8), 2);
      }
      out_.bytes(as_bytes(name));
    }
    if (recipe_.marker_spacing != 256) {
      label("marker_spacing");
      put(recipe_.marker_spacing, 4);
    }
    label("markers");
    for (const size_t marker : markers) put(marker, recipe_.count_size);
  }

  void write_seqs() {
    if (!recipe_.has_seqs) return;
    label("seqs_of_names");
    for (size_t number = 0; number < symbols.size(); ++number) {
      const size_t other = (number * 7919 + 255) % symbols.size();
      for (const int shift : {16, 8, 0}) put(other >> shift, 1);
    }
  }

  void write_kallsyms() {
    if (recipe_.addresses_first) write_addresses();
    write_names();
    if (recipe_.addresses_first) write_seqs();
    label("token_table");
    std::array<size_t, 256> index{};
    for (size_t number = 0; number < index.size(); ++number) {
      index[number] = out_.size() - labels_["token_table"];
      out_.c_string(token_text(number));
    }
    label("token_index");
    for (const size_t offset : index) put(offset, 2);
    if (!recipe_.addresses_first) {
      write_addresses();
      write_seqs();
    }
    ram_.write(physical + kKallsyms, tables_);
  }

  void write_vmcoreinfo() {
    std::string text = fmt::format("OSRELEASE={}\nPAGESIZE=4096\nSYMBOL(swapper_pg_dir)={:x}\n",
                                   recipe_.release, start.value + kTopTable);
    for (const auto& [name, offset] : labels_) {
      if (!recipe_.vmcoreinfo_has_kallsyms || name == "markers") continue;
      text += fmt::format("SYMBOL(kallsyms_{})={:x}\n", name, start.value + kKallsyms + offset);
    }
    if (word_size == 8) {
      text += fmt::format("NUMBER(phys_base)={}\nNUMBER(pgtable_l5_enabled)={:d}\n",
                          static_cast<int64_t>(physical.value - (start.value - 0xffffffff80000000)),
                          recipe_.paging == PageTables::Format::FiveLevel);
    }
    if (recipe_.paging == PageTables::Format::Pae) text += "CONFIG_X86_PAE=y\n";
    ram_.write(vmcoreinfo, as_bytes(text));
  }

  SparseRam& ram_;
  KernelRecipe recipe_;
  ByteBuffer tables_;
  ByteWriter out_{tables_};
  std::map<std::string, size_t> labels_;

 public:
  const size_t word_size;
  const GuestPhysical physical;
  const GuestVirtual start;
  const GuestPhysical vmcoreinfo;
  PageTableBuilder space;
  std::vector<GuestSymbol> symbols;
};

}  // namespace kvmprof::guest
