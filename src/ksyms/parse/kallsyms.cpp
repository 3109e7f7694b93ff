// Turns the text of kallsyms into tables, with the names and ends that perf gives its symbols.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>
#include <span>
#include <tuple>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/base/bytes.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

#include "parse/kallsyms_line.h"
#include "parse/kernel_symbols.h"

namespace kvmprof::ksyms {
namespace {

constexpr size_t kTypicalLineSize = 40;

// Small, because touching fresh memory is much of the time that parsing takes.
struct KallsymsEntry {
  uint64_t address;
  uint32_t name_offset;
  uint16_t name_size;
  bool code;
  bool weak;
};

using Entries = std::vector<KallsymsEntry>;

// One call for all pages costs far less than a fault for each. Kernels before 5.14 refuse it.
template <typename T>
void reserve_resident(std::vector<T>& items, size_t count) {
  constexpr size_t kWorthACall = size_t{1} << 20;
  items.reserve(count);
  void* start = items.data();
  size_t size = count * sizeof(T);
  const auto page = static_cast<size_t>(getpagesize());
  if (size >= kWorthACall && std::align(page, 1, start, size) != nullptr) {
    madvise(start, align_down(size, page), MADV_POPULATE_WRITE);
  }
}

bool is_linker_label(std::string_view name) {
  if (name.size() < 8 || !consume_prefix(name, "__")) return false;
  return name.starts_with("start_") || name.starts_with("stop_") || name.starts_with("end_") ||
         name.ends_with("_start") || name.ends_with("_end");
}

// Of several names for one address perf shows the last. This is the order in which the kernel lists
// them, so that a file which was sorted or shuffled since gives the same names.
auto alias_rank(const KallsymsEntry& entry, std::string_view name) {
  const bool module_hook = name.ends_with("init_module") || name.ends_with("cleanup_module");
  return std::tuple(entry.code, entry.weak, is_linker_label(name), name.find_first_not_of('_'),
                    module_hook, name);
}

// Where perf ends a symbol that no other follows.
uint64_t end_of_last_symbol(uint64_t address) {
  return range_of(align_down(range_of(address, kKernelPageSize - 1).end, kKernelPageSize),
                  kKernelPageSize)
      .end;
}

// From the first function to the end of the last.
AddressRange code_range(const Entries& entries) {
  const auto first = std::ranges::find_if(entries, &KallsymsEntry::code);
  if (first == entries.end()) return {};
  const auto last =
      std::find_if(entries.rbegin(), entries.rend(), std::mem_fn(&KallsymsEntry::code));
  const auto next = std::ranges::upper_bound(entries, last->address, {}, &KallsymsEntry::address);
  const uint64_t limit = next == entries.end() ? UINT64_MAX : next->address;
  return {first->address, std::min(limit, end_of_last_symbol(last->address))};
}

// BPF programs and trampolines are listed like modules, but lie scattered and have no known end.
bool is_real_module(std::string_view name) {
  return name != "bpf" && !name.starts_with("__builtin__");
}

class KallsymsParser {
 public:
  KallsymsParser(std::string text, std::string origin)
      : text_(std::make_shared<const std::string>(std::move(text))) {
    result_.origin = std::move(origin);
    result_.source = text_;
  }

  KernelSymbols parse() && {
    if (text_->size() > UINT32_MAX) fail("{} is too large for a kallsyms", result_.origin);
    reserve_resident(kernel_, text_->size() / kTypicalLineSize);
    std::string_view rest = *text_;
    while (const auto line = take_kallsyms_line(rest)) add(*line);
    build_kernel();
    if (result_.table->symbols().empty()) explain_failure();
    for (auto& [name, entries] : modules_) build_module(name, entries);
    std::ranges::sort(result_.modules, {}, [](const ModuleSymbols& m) { return m.code.start; });
    return std::move(result_);
  }

 private:
  void add(const KallsymsLine& line) {
    ++lines_;
    if (line.address == 0) return;
    ++lines_with_address_;
    if (line.module.empty() && line.name[0] == '_') {
      if (uint64_t* const bound = result_.bounds.named(line.name)) *bound = line.address;
    }
    // Data ends the function ahead of it. Names such as "$x" are ARM's marks between code and data.
    const bool data = line.type == 'd' || line.type == 'D' || line.type == 'b' || line.type == 'B';
    if ((!line.is_code() && !data) || line.name[0] == '$') return;
    Entries* const entries = entries_of(line.module);
    if (entries == nullptr) return;
    KallsymsEntry& entry = entries->emplace_back();
    entry.address = line.address;
    entry.name_offset = static_cast<uint32_t>(line.name.data() - text_->data());
    entry.name_size = static_cast<uint16_t>(std::min<size_t>(line.name.size(), UINT16_MAX));
    entry.code = line.is_code();
    entry.weak = line.is_weak();
  }

  // Null for a module that gets no names.
  Entries* entries_of(std::string_view module) {
    if (module.empty()) return &kernel_;
    const bool has_room = modules_.size() < kMaxModules || modules_.contains(module);
    return has_room && is_real_module(module) ? &modules_[module] : nullptr;
  }

  std::string_view name_of(const KallsymsEntry& entry) const {
    return {text_->data() + entry.name_offset, entry.name_size};
  }

  static void sort(Entries& entries) {
    if (!std::ranges::is_sorted(entries, {}, &KallsymsEntry::address)) {
      std::ranges::sort(entries, {}, &KallsymsEntry::address);
    }
  }

  // Only what lies in one of `sections` gets a name.
  std::shared_ptr<const symbols::SymbolTable> build_table(
      const Entries& entries, std::span<const AddressRange> sections) const {
    // The names are copied, since they are only half of the text, which can then be freed.
    const auto names = std::make_shared<std::string>();
    names->reserve(std::transform_reduce(entries.begin(), entries.end(), size_t{0}, std::plus(),
                                         std::mem_fn(&KallsymsEntry::name_size)));
    std::vector<symbols::Symbol> symbols;
    reserve_resident(symbols,
                     static_cast<size_t>(std::ranges::count_if(entries, &KallsymsEntry::code)));
    for (const AddressRange section : sections) {
      auto next = std::ranges::lower_bound(entries, section.start, {}, &KallsymsEntry::address);
      while (next != entries.end() && next->address < section.end) {
        auto best = next++;
        for (; next != entries.end() && next->address == best->address; ++next) {
          if (alias_rank(*next, name_of(*next)) > alias_rank(*best, name_of(*best))) best = next;
        }
        const uint64_t end =
            std::min(section.end, next == entries.end() ? UINT64_MAX : next->address);
        const std::string_view all = names->append(name_of(*best));
        symbols.emplace_back(AddressRange{best->address, end},
                             all.substr(all.size() - best->name_size));
      }
    }
    return std::make_shared<const symbols::SymbolTable>(std::move(symbols), names);
  }

  void build_kernel() {
    sort(kernel_);
    const SectionBounds& bounds = result_.bounds;
    AddressRange text = code_range(kernel_);
    if (bounds.stext != 0) text.start = bounds.stext;
    if (bounds.text != 0) text.start = bounds.text;
    if (bounds.etext != 0) text.end = bounds.etext;

    std::vector<AddressRange> sections{text};
    const AddressRange init{bounds.sinittext, bounds.einittext};
    if (init.start != 0 && !init.empty() && !init.overlaps(text)) {
      sections.insert(init.start < text.start ? sections.begin() : sections.end(), init);
    }
    result_.text = text;
    result_.extent = {sections.front().start, sections.back().end};
    result_.table = build_table(kernel_, sections);
  }

  void build_module(std::string_view name, Entries& entries) {
    sort(entries);
    const AddressRange code = code_range(entries);
    if (code.empty()) return;
    ModuleSymbols& module = result_.modules.emplace_back();
    module.name = name;
    module.code = code;
    module.table = build_table(entries, std::span(&code, 1));
  }

  [[noreturn]] void explain_failure() const {
    const std::string& origin = result_.origin;
    if (trim(*text_).empty()) {
      fail("{} is empty; copy /proc/kallsyms with cat, since scp and rsync take it for empty",
           origin);
    }
    if (lines_ == 0 && !parse_modules(*text_).empty()) {
      fail("{} is a list of modules, not a kallsyms; were the two files swapped?", origin);
    }
    if (lines_ == 0) fail("{} is not a kallsyms, a System.map or an ELF file", origin);
    if (lines_with_address_ == 0) {
      fail("all addresses in {} are zero: kptr_restrict hid them; read /proc/kallsyms as root",
           origin);
    }
    fail("{} lists no function in the kernel's text; give the whole of /proc/kallsyms", origin);
  }

  std::shared_ptr<const std::string> text_;
  KernelSymbols result_;
  Entries kernel_;
  absl::flat_hash_map<std::string_view, Entries, std::hash<std::string_view>> modules_;
  size_t lines_ = 0;
  size_t lines_with_address_ = 0;
};

}  // namespace

KernelSymbols parse_kallsyms(std::string text, std::string origin) {
  return KallsymsParser(std::move(text), std::move(origin)).parse();
}

symbols::PlacedSymbols read_kallsyms_symbols(std::string text) {
  try {
    return {.table = parse_kallsyms(std::move(text), {}).table};
  } catch (const Error&) {
    return {};
  }
}

}  // namespace kvmprof::ksyms
