#include "modules/module_probe.h"

#include <elf.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <utility>

#include "kvmprof/base/error.h"

namespace kvmprof::guest {
namespace {

constexpr uint32_t kProbedSize = 2048;  // the struct has up to 1.5 KiB
constexpr size_t kMaxWitnesses = 64;
constexpr uint64_t kMaxProbedSymbols = 1024;
constexpr uint64_t kMaxProbedExports = 4;
constexpr uint32_t kMemoryParts = 7;  // MOD_MEM_NUM_TYPES

// A module's memory may end with the page in which these bytes begin.
ByteBuffer read_up_to(const LinuxKernel& kernel, GuestVirtual address, uint64_t size) {
  ByteBuffer bytes(size);
  if (kernel.read(address, bytes)) return bytes;
  bytes.resize(std::min(size, kGuestPageSize - (address.value % kGuestPageSize)));
  return kernel.read(address, bytes) ? bytes : ByteBuffer();
}

// A module that has finished loading, and so has only the memory and the symbols that stay.
struct Witness {
  uint64_t value(KernelField field) const { return field.value_in(bytes); }
  GuestVirtual pointer(KernelField field) const { return GuestVirtual(value(field)); }

  GuestVirtual address;
  ByteBuffer bytes;
  GuestVirtual symbols;
  std::optional<GuestVirtual> function;  // a typical one
};

// One way in which the struct may describe the module's memory.
struct MemoryShape {
  ModuleLayout::Region text, init_text, read_only, data;
  std::vector<KernelField> part_sizes;
  std::vector<KernelField> back_pointers;  // one for each part with CONFIG_MODULES_TREE_LOOKUP
  uint32_t end = 0;
};

class LayoutProbe {
 public:
  LayoutProbe(const LinuxKernel& kernel, std::span<const GuestVirtual> modules)
      : kernel_(kernel),
        word_(static_cast<uint32_t>(kernel.word_size)),
        layout_(start_of_module_layout(word_)) {
    for (const GuestVirtual address : modules.first(std::min(modules.size(), kMaxWitnesses))) {
      hear(address);
    }
  }

  ProbedLayout run() {
    if (witnesses_.empty()) fail("none of them shows yet where a module keeps its symbols");
    const KernelField holders = find_holders();
    find_memory(holders.offset);
    find_symbol_types();

    // The lesser members. Each function exists only in kernels whose modules have those.
    std::vector<std::string> unknown;
    const bool has_orc = kernel_.address_of("unwind_module_init").has_value();
    if (has_orc && !find_orc()) unknown.emplace_back("ORC tables");
    if (!find_exports(holders.offset + word_)) unknown.emplace_back("exports");
    if (!find_taints()) unknown.emplace_back("taints");
    const bool unloads = kernel_.address_of("module_refcount").has_value();
    if (unloads && !find_users()) unknown.emplace_back("users");
    find_init(holders.offset);

    const KernelField core_symbols{layout_.symbol_table.offset + word_, layout_.table.size};
    layout_.size = std::max(core_symbols.offset + core_symbols.size,
                            layout_.references.offset + layout_.references.size);
    layout_.identify_by(core_symbols, holders);
    return {std::move(layout_), std::move(unknown)};
  }

 private:
  KernelField word_at(uint32_t offset) const { return {offset, word_}; }
  static KernelField int_at(uint32_t offset) { return {offset, 4}; }

  bool all_agree(const auto& fits) const { return std::ranges::all_of(witnesses_, fits); }
  bool any_has(KernelField field) const {
    return !all_agree([&](const Witness& module) { return module.value(field) == 0; });
  }

  // The offset of a word in this range that fits, if there is just one.
  std::optional<uint32_t> only_offset(uint32_t start, uint32_t end, const auto& fits) const {
    std::optional<uint32_t> found;
    for (uint32_t offset = start; offset < end; offset += word_) {
      if (fits(offset) && std::exchange(found, offset)) return std::nullopt;
    }
    return found;
  }

  GuestVirtual follow(GuestVirtual object, uint32_t words) const {
    return GuestVirtual(kernel_.read_word(object + (words * word_)).value_or(0));
  }

  // The start of a name, or nothing where no name lies.
  std::string name_at(GuestVirtual address) const {
    constexpr size_t kEnough = 64;
    const ByteBuffer bytes = read_up_to(kernel_, address, kEnough);
    const std::string_view name = ByteReader(bytes).padded_string(bytes.size());
    const auto is_plain = [](unsigned char letter) { return std::isgraph(letter) != 0; };
    return std::string(std::ranges::all_of(name, is_plain) ? name : "");
  }

  uint64_t symbol_size() const { return word_ == 8 ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym); }

  // After its init, a module's `kallsyms` points to the next member, core_kallsyms, whose strings
  // follow its symbols without a gap.
  void hear(GuestVirtual address) {
    Witness module{address, read_probed_bytes(kernel_, address)};
    const auto table = only_offset(layout_.size, kProbedSize, [&](uint32_t offset) {
      const uint64_t count = module.value(int_at(offset + (2 * word_)));
      return module.pointer(word_at(offset)) == address + offset + word_ && count > 0 &&
             module.pointer(word_at(offset + (3 * word_))) ==
                 module.pointer(word_at(offset + word_)) + (count * symbol_size());
    });
    if (!table || module.value(layout_.state) != 0) return;
    if (!witnesses_.empty() && layout_.symbol_table.offset != *table) {
      fail("they disagree on where a module keeps its symbols");
    }
    layout_.symbol_table = word_at(*table);
    layout_.table = {3 * word_, word_at(0), int_at(word_), word_at(2 * word_), {}};
    module.symbols = module.pointer(word_at(*table + word_));
    module.function = middle_function(module.symbols, module.value(int_at(*table + (2 * word_))));
    witnesses_.push_back(std::move(module));
  }

  // Not the first or the last, since a live patch keeps the symbols of its init text too.
  std::optional<GuestVirtual> middle_function(GuestVirtual symbols, uint64_t count) const {
    ByteBuffer bytes(std::min(count, kMaxProbedSymbols) * symbol_size());
    if (!kernel_.read(symbols, bytes)) return std::nullopt;
    std::vector<GuestVirtual> functions;
    for (ByteReader table(bytes); !table.at_end();) {
      const ByteReader symbol = table.take(symbol_size());
      const uint8_t info =
          symbol.at(word_ == 8 ? offsetof(Elf64_Sym, st_info) : offsetof(Elf32_Sym, st_info)).u8();
      // Until Linux 4.20 the letter of nm replaces st_info.
      if (info >= '?' ? std::tolower(info) == 't' : ELF64_ST_TYPE(info) == STT_FUNC) {
        functions.emplace_back(symbol.at(word_).word(word_));
      }
    }
    std::ranges::sort(functions);
    return functions.empty() ? std::nullopt : std::optional(functions[functions.size() / 2]);
  }

  // The kobject of /sys/module/NAME/holders has the module's own as its parent. Since that has a
  // copy of the name, this confirms how the struct begins.
  KernelField find_holders() const {
    constexpr uint32_t kName = 0;
    constexpr uint32_t kParent = 3;
    const auto found = only_offset(layout_.size, layout_.symbol_table.offset, [&](uint32_t offset) {
      return all_agree([&](const Witness& module) {
        const GuestVirtual holders = module.pointer(word_at(offset));
        const GuestVirtual parent = follow(holders, kParent);
        if (parent - module.address >= offset) return false;
        const std::string name = name_at(module.address + layout_.name.offset);
        return name_at(follow(holders, kName)) == "holders" && !name.empty() &&
               name_at(follow(parent, kName)) == name;
      });
    });
    if (!found) fail("sysfs does not confirm their names");
    return word_at(*found);
  }

  // Fills in what follows from the size of a part's own members. Returns the distance of the parts.
  uint32_t add_parts(MemoryShape& shape, uint32_t start, uint32_t count, KernelField size,
                     uint32_t own_size, bool has_tree) const {
    const auto tree = static_cast<uint32_t>(align_up(own_size, word_));
    const uint32_t stride = tree + (has_tree ? 7 * word_ : 0);
    shape.end = start + (count * stride);
    for (uint32_t part = start; part < shape.end; part += stride) {
      shape.part_sizes.push_back({part + size.offset, size.size});
      if (has_tree) shape.back_pointers.push_back(word_at(part + tree));
    }
    return stride;
  }

  // Before Linux 6.4: a core and an init part, each with a base, a size and the ends of its text,
  // its read-only data and what becomes read-only later.
  MemoryShape as_two_layouts(uint32_t core, bool has_tree) const {
    MemoryShape shape;
    const uint32_t init = core + add_parts(shape, core, 2, int_at(word_), word_ + 16, has_tree);
    shape.text = {word_at(core), {}, int_at(core + word_ + 4)};
    shape.init_text = {word_at(init), {}, int_at(init + word_ + 4)};
    shape.read_only = {word_at(core), shape.text.end, int_at(core + word_ + 8)};
    shape.data = {word_at(core), shape.read_only.end, int_at(core + word_)};
    return shape;
  }

  // Since then: a part for each kind of memory, in the order of enum mod_mem_type.
  MemoryShape as_memory_array(uint32_t start, uint32_t size, bool has_tree) const {
    MemoryShape shape;
    const uint32_t stride = add_parts(shape, start, kMemoryParts, int_at(size), size + 4, has_tree);
    const auto part = [&](uint32_t index) {
      return ModuleLayout::Region{word_at(start + (index * stride)), {}, shape.part_sizes[index]};
    };
    shape.text = part(0);
    shape.data = part(1);
    shape.read_only = part(2);
    shape.init_text = part(4);
    return shape;
  }

  bool fits(const MemoryShape& shape, const Witness& module) const {
    const Range<GuestVirtual> text = shape.text.in(module.bytes);
    const Range<GuestVirtual> data = shape.data.in(module.bytes);
    const Range<GuestVirtual> read_only = shape.read_only.in(module.bytes);
    const auto points_back = [&](KernelField field) {
      return module.pointer(field) == module.address;
    };
    return data.contains(module.address) && data.contains(module.symbols) &&
           (!module.function || text.contains(*module.function)) &&
           text.start.value % kGuestPageSize == 0 && !text.overlaps(kernel_.text) &&
           !text.overlaps(data) && !read_only.overlaps(text) && !read_only.overlaps(data) &&
           module.value(shape.init_text.base) == 0 && module.value(shape.init_text.end) == 0 &&
           std::ranges::all_of(shape.back_pointers, points_back);
  }

  void find_memory(uint32_t after) {
    std::vector<MemoryShape> found;
    const auto offer = [&](MemoryShape shape) {
      if (shape.end < layout_.symbol_table.offset &&
          all_agree([&](const Witness& module) { return fits(shape, module); })) {
        found.push_back(std::move(shape));
      }
    };
    for (uint32_t offset = after; offset < layout_.symbol_table.offset; offset += word_) {
      for (const bool has_tree : {false, true}) {
        offer(as_two_layouts(offset, has_tree));
        // Between base and size, later kernels have a flag, and for a while also a second pointer.
        for (const uint32_t size : {word_, word_ + 4, (2 * word_) + 4}) {
          offer(as_memory_array(offset, size, has_tree));
        }
      }
    }
    const bool has_code = !all_agree([](const Witness& module) { return !module.function; });
    if (found.size() != 1 || !has_code) fail("it is not certain where their code lies");
    memory_ = std::move(found.front());
    layout_.text = memory_.text;
    layout_.init_text = memory_.init_text;
    layout_.read_only = memory_.read_only;
    layout_.part_sizes = memory_.part_sizes;
  }

  // Before Linux 5.2 a pointer out of the module follows instead.
  void find_symbol_types() {
    const KernelField types = word_at(layout_.symbol_table.offset + word_ + layout_.table.size);
    if (all_agree([&](const Witness& module) {
          return memory_.data.in(module.bytes).contains(module.pointer(types));
        })) {
      layout_.table.types = word_at(layout_.table.size);
      layout_.table.size += word_;
    }
  }

  bool is_read_only(const Witness& module, GuestVirtual start, uint64_t size) const {
    const Range<GuestVirtual> region = memory_.read_only.in(module.bytes);
    return region.contains(start) && size <= region.end - start;
  }

  // `arch` follows the parts of memory.
  bool find_orc() {
    const KernelField count = int_at(memory_.end);
    const KernelField addresses = word_at(memory_.end + word_);
    const KernelField rows = word_at(memory_.end + (2 * word_));
    const auto has_tables = [&](const Witness& module) {
      const uint64_t size = module.value(count);
      return size == 0 || (is_read_only(module, module.pointer(addresses), 4 * size) &&
                           is_read_only(module, module.pointer(rows), 6 * size));
    };
    if (!any_has(count) || !all_agree(has_tables)) return false;
    layout_.orc_count = count;
    layout_.orc_addresses = addresses;
    layout_.orc_rows = rows;
    return true;
  }

  // Exports are sorted by name.
  bool are_exports(const Witness& module, GuestVirtual start, uint64_t count,
                   const ModuleLayout::Export& entry) const {
    if (count > 0 && !is_read_only(module, start, count * entry.size)) return false;
    ByteBuffer bytes(entry.size);
    std::string last;
    for (uint64_t i = 0; i < std::min(count, kMaxProbedExports); ++i) {
      const GuestVirtual address = start + (i * entry.size);
      if (!kernel_.read(address, bytes)) return false;
      const GuestVirtual place = entry.target(entry.name, address, bytes);
      const std::string name = name_at(place);
      if (!is_read_only(module, place, 1) || name.empty() || name < last) return false;
      last = name;
    }
    return true;
  }

  // They come right after the holders, with one or two pointers between them and their count.
  bool find_exports(uint32_t offset) {
    const KernelField exports = word_at(offset);
    // With a namespace since Linux 5.4.
    const auto entries =
        std::to_array<ModuleLayout::Export>({{12, true, int_at(0), int_at(4)},
                                             {8, true, int_at(0), int_at(4)},
                                             {3 * word_, false, word_at(0), word_at(word_)},
                                             {2 * word_, false, word_at(0), word_at(word_)}});
    for (const uint32_t words : {2U, 3U}) {
      const KernelField count = int_at(offset + (words * word_));
      if (!any_has(count)) return words == 2;
      for (const ModuleLayout::Export& entry : entries) {
        if (!all_agree([&](const Witness& module) {
              return are_exports(module, module.pointer(exports), module.value(count), entry);
            })) {
          continue;
        }
        layout_.exports = exports;
        layout_.export_count = count;
        layout_.exported = entry;
        return true;
      }
    }
    return false;
  }

  // They come right before the symbols or, with CONFIG_GENERIC_BUG, before a count, a link and a
  // pointer.
  bool find_taints() {
    const uint32_t symbols = layout_.symbol_table.offset;
    const bool lists_bugs = all_agree([&](const Witness& module) {
      const GuestVirtual link = module.address + (symbols - (3 * word_));
      return follow(follow(link, 0), 1) == link;
    });
    const KernelField taints = word_at(symbols - ((lists_bugs ? 5 : 1) * word_));
    const uint32_t end_of_orc = memory_.end + (layout_.orc_count.size > 0 ? 3 * word_ : 0);
    // `arch` may also have a pointer and a count for the thunks against ITS.
    const bool is_in_place =
        taints.offset == end_of_orc || taints.offset == end_of_orc + (2 * word_);
    if (!is_in_place) return false;
    layout_.taints = taints;
    return true;
  }

  // Two lists of struct module_use, which has a link for each and then both modules. After the
  // lists come `exit` and the count of references.
  bool find_users() {
    const auto lists_uses = [&](const Witness& module, uint32_t offset, uint32_t words_to_self) {
      const GuestVirtual head = module.address + offset;
      const GuestVirtual first = module.pointer(word_at(offset));
      if (first == head) return module.pointer(word_at(offset + word_)) == head;
      return follow(first, 1) == head && follow(first, words_to_self) == module.address;
    };
    const auto found = only_offset(layout_.symbol_table.offset, kProbedSize, [&](uint32_t offset) {
      return all_agree([&](const Witness& module) {
        const GuestVirtual exit = module.pointer(word_at(offset + (4 * word_)));
        return static_cast<int32_t>(module.value(int_at(offset + (5 * word_)))) > 0 &&
               (exit.value == 0 || memory_.text.in(module.bytes).contains(exit)) &&
               lists_uses(module, offset, 5) && lists_uses(module, offset + (2 * word_), 2);
      });
    });
    if (!found) return false;
    layout_.users = word_at(*found);
    layout_.use = {word_at(0), word_at(4 * word_)};
    layout_.exit = word_at(*found + (4 * word_));
    layout_.references = int_at(*found + (5 * word_));
    return true;
  }

  // Only padding lies between `init` and the parts of memory. If no module has such a function, the
  // last word in use is a small number or points to the module's data.
  void find_init(uint32_t after) {
    KernelField init = word_at(memory_.text.base.offset - word_);
    while (init.offset > after && !any_has(init)) init.offset -= word_;
    if (init.offset > after && all_agree([&](const Witness& module) {
          const GuestVirtual code = module.pointer(init);
          const bool is_high = code.value >> ((8 * word_) - 2) != 0;
          return code.value == 0 || (is_high && !is_read_only(module, code, 0) &&
                                     !memory_.data.in(module.bytes).contains(code));
        })) {
      layout_.init = init;
    }
  }

  const LinuxKernel& kernel_;
  uint32_t word_;
  ModuleLayout layout_;
  std::vector<Witness> witnesses_;
  MemoryShape memory_;
};

}  // namespace

ModuleLayout start_of_module_layout(size_t word_size) {
  const auto word = static_cast<uint32_t>(word_size);
  ModuleLayout layout;
  layout.state = {0, 4};
  layout.next = {word, word};
  layout.name = {3 * word, 64 - word};
  layout.size = layout.name.offset + layout.name.size;
  layout.coming = 1;
  layout.going = 2;
  layout.unformed = 3;
  return layout;
}

ByteBuffer read_probed_bytes(const LinuxKernel& kernel, GuestVirtual module) {
  return read_up_to(kernel, module, kProbedSize);
}

ProbedLayout probe_module_layout(const LinuxKernel& kernel, std::span<const GuestVirtual> modules) {
  return LayoutProbe(kernel, modules).run();
}

}  // namespace kvmprof::guest
