// A kernel without BTF, whose struct module has its members in the order that Linux has them.
#pragma once

#include <map>
#include <string>

#include "modular_kernel.h"

namespace kvmprof::guest {

struct UntypedFlavour {
  const char* name;
  size_t word_size = 8;
  bool has_mem_array = true;
  bool has_rox_flag = false;   // between a part's base and its size
  bool has_tree = true;        // CONFIG_MODULES_TREE_LOOKUP
  bool has_type_table = true;  // and with it exports that have a namespace
  uint64_t other_words = 5;    // of members that depend on the configuration, in each place
};

class UntypedKernel : public ModularKernel {
 public:
  // Offsets in a module's memory: text, read-only data from kReadOnly on, and data.
  static constexpr uint64_t kData = 0x2000, kOrc = kReadOnly + 0x200, kUse = 0x2400;

  explicit UntypedKernel(UntypedFlavour flavour)
      : ModularKernel({flavour.word_size}, std::make_shared<SparseRam>()),
        shape_(flavour),
        word_(flavour.word_size) {
    forget("__start_BTF");
    add_symbol(*kernel, {kernel->text.start + 0x300, 'T', "unwind_module_init"});
    add_symbol(*kernel, {kernel->text.start + 0x400, 'T', "module_refcount"});
    make_list(bugs());
    lay_out();
  }

  GuestVirtual place(GuestVirtual module, const std::string& name) const {
    return module + members_.at(name).offset;
  }
  void put(GuestVirtual module, const std::string& name, uint64_t value) {
    write(place(module, name), bytes_of(value).first(members_.at(name).size));
  }
  uint64_t struct_size() const { return size_; }

  // Has NAME_open at 0x10, the exported NAME_api at 0x40, and NAME_data. Returns its struct.
  GuestVirtual insert(const std::string& name, uint64_t index) {
    const GuestVirtual base = slot(index);
    const GuestVirtual module = base + kStruct;
    write(base, ByteBuffer(kModuleSize));
    write(place(module, "name"), as_bytes(name));
    put_sysfs(module, slot(index + 100), name);
    put_memory(module, base);
    put_symbols(module, base, name);
    put(module, "init", slot(index + 200).value);
    put(module, "exit", base.value + 0x80);
    put(module, "refcnt", 1);
    put(module, "num_orcs", 7);
    put(module, "orc_unwind_ip", base.value + kOrc);
    put(module, "orc_unwind", base.value + kOrc + 28);
    make_list(place(module, "source_list"));
    make_list(place(module, "target_list"));
    link(place(module, "bug_list"), bugs());
    link(place(module, "list"), at("modules"));
    return module;
  }

  void add_use(GuestVirtual user, GuestVirtual used) {
    const GuestVirtual use = user - kStruct + kUse;
    link(use, place(used, "source_list"));
    link(use + (2 * word_), place(user, "target_list"));
    write_word(use + (4 * word_), user.value);
    write_word(use + (5 * word_), used.value);
    put(used, "refcnt", 2);
  }

 private:
  void add(const std::string& name, uint64_t size, uint64_t count = 1) {
    size_ = align_up(size_, size);
    members_[name] = {size_, size};
    size_ += size * count;
  }
  void add_words(std::initializer_list<const char*> names) {
    for (const char* name : names) add(name, word_);
  }

  void lay_out() {
    add("state", 4);
    add("list", word_, 2);
    add("name", 1, 64 - word_);
    add("kobj.name", word_, 12);
    add_words({"holders_dir", "syms", "crcs"});
    add("num_syms", 4);
    add("parameters", word_, shape_.other_words);
    add("init", word_);
    size_ = align_up(size_, shape_.has_tree ? 64 : word_);
    for (int part = 0; part < (shape_.has_mem_array ? 7 : 2); ++part) lay_out_part(part);
    size_ = align_up(size_, word_);
    add("num_orcs", 4);
    add_words({"orc_unwind_ip", "orc_unwind", "taints"});
    add("num_bugs", 4);
    add("bug_list", word_, 2);
    add_words({"bug_table", "kallsyms", "symtab"});
    add("num_symtab", 4);
    add("strtab", word_);
    if (shape_.has_type_table) add("typetab", word_);
    add("sect_attrs", word_, shape_.other_words);
    add("source_list", word_, 2);
    add("target_list", word_, 2);
    add("exit", word_);
    add("refcnt", 4);
  }

  void lay_out_part(int part) {
    const auto name = [&](const char* member) { return fmt::format("{}{}", member, part); };
    add(name("base"), word_);
    if (shape_.has_rox_flag) add(name("is_rox"), 1);
    add(name("size"), 4);
    if (!shape_.has_mem_array) {
      for (const char* end : {"text_size", "ro_size", "ro_after_init_size"}) add(name(end), 4);
    }
    if (shape_.has_tree) add(name("mod"), word_, 7);
  }

  GuestVirtual bugs() const { return at("modules") + 0x20; }

  void make_list(GuestVirtual head) {
    write_word(head, head.value);
    write_word(head + word_, head.value);
  }

  void link(GuestVirtual entry, GuestVirtual head) {
    const GuestVirtual next(kernel->read_word(head).value());
    write_word(entry, next.value);
    write_word(entry + word_, head.value);
    write_word(next + word_, entry.value);
    write_word(head, entry.value);
  }

  void put_sysfs(GuestVirtual module, GuestVirtual heap, const std::string& name) {
    write(heap, ByteBuffer(kGuestPageSize));
    write(heap + 0x100, as_bytes(name));
    write(heap + 0x200, as_bytes("holders"));
    put(module, "kobj.name", heap.value + 0x100);
    put(module, "holders_dir", heap.value);
    write_word(heap, heap.value + 0x200);
    write_word(heap + (3 * word_), place(module, "kobj.name").value);
    put(module, "sect_attrs", heap.value + 0x300);
  }

  void put_memory(GuestVirtual module, GuestVirtual base) {
    put(module, "base0", base.value);
    if (shape_.has_rox_flag) put(module, "is_rox0", 1);
    if (shape_.has_mem_array) {
      put(module, "size0", kReadOnly);
      put(module, "base1", base.value + kData);
      put(module, "size1", kModuleSize - kData);
      put(module, "base2", base.value + kReadOnly);
      put(module, "size2", kData - kReadOnly);
    } else {
      put(module, "size0", kModuleSize);
      put(module, "text_size0", kReadOnly);
      put(module, "ro_size0", kData);
      put(module, "ro_after_init_size0", kData);
    }
    for (int part = 0; members_.contains(fmt::format("mod{}", part)); ++part) {
      put(module, fmt::format("mod{}", part), module.value);
    }
  }

  void put_symbols(GuestVirtual module, GuestVirtual base, const std::string& name) {
    const uint64_t symbol_size = wide() ? 24 : 16;
    const GuestVirtual symbols = base + 0x3800;
    const GuestVirtual strings = symbols + (4 * symbol_size);
    std::string text(1, '\0');
    GuestVirtual symbol = symbols;
    for (const auto& [suffix, offset] :
         {std::pair{"_open", uint64_t{0x10}}, {"_api", 0x40}, {"_data", kData}}) {
      symbol = symbol + symbol_size;
      write_word(symbol, text.size());
      write_word(symbol + word_, base.value + offset);
      const bool is_code = offset < kReadOnly;
      const char* const info = shape_.has_type_table ? (is_code ? "\2" : "\1")  // STT_FUNC, _OBJECT
                                                     : (is_code ? "t" : "d");
      write(symbol + (wide() ? 4 : 12), as_bytes(info));
      text += name + suffix + '\0';
    }
    write(strings, as_bytes(text + "Uttd"));
    put(module, "kallsyms", place(module, "symtab").value);
    put(module, "symtab", symbols.value);
    put(module, "num_symtab", 4);
    put(module, "strtab", strings.value);
    if (shape_.has_type_table) put(module, "typetab", strings.value + text.size());

    const GuestVirtual exported = base + kReadOnly + 0x100;
    write(exported + 0x40, as_bytes(name + "_api"));
    write(exported, bytes_of(std::array{static_cast<uint32_t>(base + 0x40 - exported), 0x40U - 4}));
    put(module, "syms", exported.value);
    put(module, "num_syms", 1);
  }

  UntypedFlavour shape_;
  uint64_t word_;
  std::map<std::string, BtfBuilder::Place> members_;
  uint64_t size_ = 0;
};

}  // namespace kvmprof::guest
