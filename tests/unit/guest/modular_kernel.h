// A kernel with BTF, a list of modules and a trampoline, laid out as Linux lays them out.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "kvmprof/guest/kernel/linux_kernel.h"

#include "btf_builder.h"
#include "guest_image.h"

namespace kvmprof::guest {

struct KernelFlavour {
  size_t word_size = 8;
  bool has_mem_array = true;   // and with it build_id and relative exports
  bool has_type_table = true;  // RHEL 8 keeps a symbol's letter in its st_info
};

class ModularKernel {
 public:
  enum State : uint8_t { Live, Coming, Going, Unformed };

  // Offsets in a module's memory. Its struct straddles two pages.
  static constexpr uint64_t kReadOnly = 0x1000, kStruct = 0x2fc0, kTable = 0x3400;
  static constexpr uint64_t kModuleSize = 0x4000;

  // Boots in `memory`, whatever is there. Each `slide` has other virtual and physical addresses.
  ModularKernel(KernelFlavour flavour, std::shared_ptr<SparseRam> memory, uint64_t slide = 0)
      : ram(std::move(memory)),
        types(flavour.word_size),
        flavour_(flavour),
        space_(*ram,
               {wide() ? PageTables::Format::FourLevel : PageTables::Format::TwoLevel,
                GuestPhysical((slide + 1) << 24)},
               GuestPhysical((slide + 1) << 24) + kGuestPageSize) {
    const GuestVirtual base((wide() ? 0xffff'ffff'8100'0000 : 0xc100'0000) + (slide << 21));
    kernel->memory = ram;
    kernel->tables = space_.tables();
    kernel->word_size = flavour.word_size;
    kernel->text = {base, base + kGuestPageSize};
    kernel->clue.address = space_.allocate();
    write(base, ByteBuffer(0x3000));
    kernel->symbols =
        PackedSymbols({{base + 0x70, 'T', wide() ? "secondary_startup_64" : "startup_32_smp"},
                       {base + 0x100, 't', "jiffies_read"},
                       {base + 0x200, 'T', "module_get_kallsym"},
                       {base + 0x10000, 'T', "_sinittext"},
                       {base + 0x4ff8, 'R', "__start_BTF"}});
    for (GuestVirtual next = base + 0x2000;
         const char* name : {"modules", "jiffies", "system_state", "panic_cpu", "kexec_crash_image",
                             "init_task", "taint_flags"}) {
      add_symbol(*kernel, {std::exchange(next, next + 0x40), 'D', name});
    }
    describe_types();
    write(at("__start_BTF"), types.bytes());
    write(at("taint_flags"), as_bytes("PGF S R M B U D A W C I O E "));
    write_word(at("modules"), at("modules").value);
    set("jiffies", 1000);
    set("system_state", 3);
    set("panic_cpu", UINT32_MAX);
  }

  bool wide() const { return flavour_.word_size == 8; }
  GuestVirtual at(std::string_view symbol) const { return kernel->address_of(symbol).value(); }
  void write(GuestVirtual address, Bytes bytes) { space_.write(address, bytes); }
  void write_word(GuestVirtual address, uint64_t value) {
    write(address, bytes_of(value).first(flavour_.word_size));
  }
  void set(std::string_view variable, uint32_t value) { write(at(variable), bytes_of(value)); }
  void set(GuestVirtual object, const std::string& member, uint64_t value) {
    const auto [offset, size] = types.places.at(member);
    write(object + offset, bytes_of(value).first(std::min(size, sizeof value)));
  }
  GuestVirtual member(GuestVirtual object, const std::string& name) const {
    return object + types.places.at(name).offset;
  }
  void forget(std::string_view symbol) const {
    erase_symbols(*kernel, [&](const auto& known) { return known.name == symbol; });
  }

  // As in a kernel without CONFIG_KALLSYMS_ALL, where only code knows a variable's address.
  void hide_in_code(std::string_view variable, std::string_view function) {
    const GuestVirtual load = at(function) + 9;
    write(load, as_bytes(wide() ? "\x48\x8b\x05" : "\xa1"));
    write_word(load + (wide() ? 3 : 1), wide() ? at(variable) - (load + 7) : at(variable).value);
    forget(variable);
  }

  void set_up_trampoline() const {
    const GuestPhysical header(0x9d000);
    if (wide()) {
      uint64_t last_entry = 0;
      ram->read(kernel->tables.root + 0xff8, mutable_bytes_of(last_entry));
      ram->write_word(header - 8, last_entry);
      ram->write_word(header, at("secondary_startup_64").value);
    } else {
      const auto start = translate(*ram, kernel->tables, at("startup_32_smp")).value().address;
      ram->write_word(header, start.value | uint64_t{31} << 48);
    }
  }

  GuestVirtual slot(uint64_t index) const {
    return GuestVirtual(wide() ? 0xffff'ffff'c000'0000 : 0xf800'0000) + (index * 2 * kModuleSize);
  }

  // Has NAME_open and its exported alias NAME_api at 0x10, and NAME_data. Returns its struct.
  GuestVirtual load(const std::string& name, uint64_t index, uint8_t build = 1) {
    const GuestVirtual base = slot(index);
    const GuestVirtual module = base + kStruct;
    write(base, ByteBuffer(kModuleSize));
    write(member(module, "module.name"), as_bytes(name));
    set(module, "module.refcnt", 1);
    set_regions(module, base);
    set_build_id(module, base, ByteBuffer(BuildId::kMaxSize, std::byte{build}));
    set_symbols(module, base, name);
    const GuestVirtual users = member(module, "module.source_list");
    write_word(users, users.value);
    set(module, "module.list", kernel->read_word(at("modules")).value());
    write_word(at("modules"), member(module, "module.list").value);
    return module;
  }

  void unload_newest() {
    const GuestVirtual link(kernel->read_word(at("modules")).value());
    write_word(at("modules"), kernel->read_word(link).value());
  }

  void set_init_text(GuestVirtual module, GuestVirtual base, uint64_t size) {
    if (flavour_.has_mem_array) {
      set_part(module, 4, base, size);
      return;
    }
    const GuestVirtual init = member(module, "module.init_layout");
    set(init, "module_layout.base", base.value);
    set(init, "module_layout.size", size);
    set(init, "module_layout.text_size", size);
  }

  std::shared_ptr<SparseRam> ram;
  std::shared_ptr<LinuxKernel> kernel = std::make_shared<LinuxKernel>();
  BtfBuilder types;

 private:
  void describe_types() {
    const int integer = types.integer;
    const int pointer = types.pointer;
    types.add_enum({"MODULE_STATE_LIVE", "MODULE_STATE_COMING", "MODULE_STATE_GOING",
                    "MODULE_STATE_UNFORMED"});
    types.add_struct("taint_flag", {{"c_true", types.character}, {"c_false", types.character}});
    const int list = types.add_struct("list_head", {{"next", pointer}, {"prev", pointer}});
    types.add_struct("module_use", {{"source_list", list}, {"source", pointer}});
    types.add_struct("mod_kallsyms", {{"symtab", pointer},
                                      {"num_symtab", integer},
                                      {"strtab", pointer},
                                      {flavour_.has_type_table ? "typetab" : "other", pointer}});
    const int arch = types.add_struct(
        "arch", {{"num_orcs", integer}, {"orc_unwind_ip", pointer}, {"orc_unwind", pointer}});
    std::vector<std::pair<std::string, int>> module = {
        {"state", integer},    {"list", list},        {"name", types.array(types.character, 56)},
        {"syms", pointer},     {"num_syms", integer}, {"init", pointer},
        {"arch", arch},        {"taints", pointer},   {"kallsyms", pointer},
        {"source_list", list}, {"exit", pointer},     {"refcnt", integer}};
    if (flavour_.has_mem_array) {
      types.add_enum({"MOD_TEXT", "MOD_DATA", "MOD_RODATA", "MOD_RO_AFTER_INIT", "MOD_INIT_TEXT"});
      types.add_struct("kernel_symbol", {{"value_offset", integer}, {"name_offset", integer}});
      const int part = types.add_struct("module_memory", {{"base", pointer}, {"size", integer}});
      module.insert(module.end(), {{"mem", types.array(part, 7)},
                                   {"build_id", types.array(types.character, 20)}});
    } else {
      types.add_struct("kernel_symbol", {{"value", pointer}, {"name", pointer}});
      const int layout = types.add_struct(
          "module_layout",
          {{"base", pointer}, {"size", integer}, {"text_size", integer}, {"ro_size", integer}});
      module.insert(module.end(), {{"core_layout", layout}, {"init_layout", layout}});
    }
    types.add_struct("module", module);
  }

  void set_part(GuestVirtual module, uint64_t index, GuestVirtual base, uint64_t size) {
    const GuestVirtual part =
        member(module, "module.mem") + (index * types.places.at("module_memory").size);
    set(part, "module_memory.base", base.value);
    set(part, "module_memory.size", size);
  }

  void set_regions(GuestVirtual module, GuestVirtual base) {
    if (flavour_.has_mem_array) {
      set_part(module, 0, base, 0x1000);
      set_part(module, 1, base + 0x2000, 0x2000);
      set_part(module, 2, base + kReadOnly, 0x1000);
      return;
    }
    const GuestVirtual core = member(module, "module.core_layout");
    set(core, "module_layout.base", base.value);
    set(core, "module_layout.size", kModuleSize);
    set(core, "module_layout.text_size", 0x1000);
    set(core, "module_layout.ro_size", 0x2000);
  }

  void set_build_id(GuestVirtual module, GuestVirtual base, Bytes id) {
    if (flavour_.has_mem_array) {
      write(member(module, "module.build_id"), id);
      return;
    }
    write(base + kReadOnly, bytes_of(std::array<uint32_t, 4>{4, 20, 3, 0x554e47}));
    write(base + kReadOnly + 16, id);
  }

  // The strings end where the module's memory does.
  void set_symbols(GuestVirtual module, GuestVirtual base, const std::string& name) {
    const std::string text = '\0' + name + "_open" + '\0' + name + "_api" + '\0' + name + "_data";
    const GuestVirtual strings = base + kModuleSize - text.size() - 1;
    write(strings, as_bytes(text));
    const GuestVirtual table = base + kTable;
    const GuestVirtual symbols = table + 0x100;
    const uint64_t api_name = name.size() + 7;
    const std::vector<std::pair<uint64_t, uint64_t>> names_and_offsets = {
        {1, 0x10}, {api_name, 0x10}, {api_name + name.size() + 5, 0x2000}};
    for (GuestVirtual symbol = symbols; const auto& [name_offset, offset] : names_and_offsets) {
      symbol = symbol + (wide() ? 24 : 16);
      write_word(symbol, name_offset);
      write_word(symbol + flavour_.word_size, base.value + offset);
      if (!flavour_.has_type_table) write(symbol + 4, as_bytes(offset == 0x10 ? "t" : "d"));
    }
    write(table + 0x80, as_bytes("Uttd"));
    set(table, "mod_kallsyms.symtab", symbols.value);
    set(table, "mod_kallsyms.num_symtab", 4);
    set(table, "mod_kallsyms.strtab", strings.value);
    if (flavour_.has_type_table) set(table, "mod_kallsyms.typetab", table.value + 0x80);
    set(module, "module.kallsyms", table.value);

    const GuestVirtual exported = base + kReadOnly + 0x100;
    set(module, "module.syms", exported.value);
    set(module, "module.num_syms", 1);
    if (flavour_.has_mem_array) {
      set(exported, "kernel_symbol.value_offset", base + 0x10 - exported);
      set(exported, "kernel_symbol.name_offset", strings + api_name - (exported + 4));
    } else {
      set(exported, "kernel_symbol.value", base.value + 0x10);
      set(exported, "kernel_symbol.name", strings.value + api_name);
    }
  }

  KernelFlavour flavour_;
  PageTableBuilder space_;
};

}  // namespace kvmprof::guest
