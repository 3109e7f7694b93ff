#include "traces/address_filters.h"

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/symbols/elf/elf_symbols.h"

namespace kvmprof::record {
namespace {

// A number or a symbol. "#N" after a symbol chooses among several of its name.
struct FilterPlace {
  std::string name;
  std::optional<uint64_t> occurrence;
};

// ACTION START [/ SIZE] [@ FILE]
struct AddressFilter {
  std::string_view action;
  FilterPlace start;
  std::optional<FilterPlace> size;  // a symbol stands for its end
  std::string file;
};

class FilterParser {
 public:
  explicit FilterParser(std::string_view text) : text_(text) {}

  std::optional<AddressFilter> next() {
    while (take(",")) continue;
    if (text_.empty()) return std::nullopt;
    AddressFilter filter{.action = word()};
    if (filter.action != "filter" && filter.action != "tracestop") {
      fail_usage("Intel PT has the filters 'filter' and 'tracestop', and no '{}'",
                 printable(filter.action));
    }
    filter.start = place();
    if (take("/")) filter.size = place();
    if (take("@")) filter.file = word(" \t\n,");
    return filter;
  }

 private:
  bool take(std::string_view mark) {
    text_ = trim(text_);
    return consume_prefix(text_, mark);
  }

  std::string_view word(std::string_view ends = " \t\n,/@#") {
    text_ = trim(text_);
    const std::string_view taken = text_.substr(0, text_.find_first_of(ends));
    if (taken.empty()) fail_usage("expected a filter such as 'filter main @ ./app'");
    text_.remove_prefix(taken.size());
    return taken;
  }

  FilterPlace place() {
    FilterPlace found{.name = std::string(word())};
    if (take("#")) found.occurrence = parse_integer(word()).value_or(0);
    return found;
  }

  std::string_view text_;
};

std::vector<AddressRange> ranges_in_file(const std::string& path, std::string_view name) {
  const auto file = symbols::ElfFile::open(open_regular_file(path));
  if (!file) fail("cannot filter by {}: it is no ELF file that can be read", printable(path));
  if (name == "*") return {{0, file->size()}};
  std::vector<AddressRange> ranges;
  const symbols::SymbolTable table = symbols::read_elf_symbols(file);
  for (const symbols::Symbol& symbol : table.symbols()) {
    if (symbol.name() != name) continue;
    if (const auto offset = file->offset_of(ElfAddress(symbol.start())))
      ranges.push_back(range_of(offset->value, symbol.end() - symbol.start()));
  }
  return ranges;
}

// Modules are included. A symbol reaches to the next one.
std::vector<AddressRange> ranges_in_kernel(std::string_view name) {
  const std::string kallsyms = read_file("/proc/kallsyms");
  std::vector<uint64_t> all;
  std::vector<AddressRange> ranges;
  for (std::string_view line : split(kallsyms, '\n')) {
    all.push_back(parse_hex(take_word(line)).value_or(0));
    take_word(line);
    if (take_word(line) == name) ranges.push_back({all.back(), all.back()});
  }
  std::ranges::sort(all);
  std::ranges::sort(ranges, {}, &AddressRange::start);
  for (AddressRange& range : ranges) {
    if (range.start == 0) fail("cannot filter by {}: the kernel hides its addresses", name);
    const auto next = std::ranges::upper_bound(all, range.start);
    if (next != all.end()) range.end = *next;
  }
  return ranges;
}

AddressRange find_place(const FilterPlace& place, const std::string& file) {
  const std::vector<AddressRange> ranges =
      file.empty() ? ranges_in_kernel(place.name) : ranges_in_file(file, place.name);
  const std::string where = file.empty() ? "the kernel" : printable(file);
  if (ranges.empty()) fail("{} has no symbol '{}' to filter by", where, printable(place.name));
  const uint64_t chosen = place.occurrence.value_or(ranges.size() == 1 ? 1 : 0);
  if (chosen == 0 || chosen > ranges.size()) {
    fail("{} has {} called '{}'; choose by the order of addresses, with '{} #1'", where,
         count_of(ranges.size(), "symbol"), printable(place.name), printable(place.name));
  }
  return ranges[chosen - 1];
}

std::string in_kernels_words(const AddressFilter& filter) {
  const std::optional<uint64_t> start = parse_number(filter.start.name);
  AddressRange range = start ? AddressRange{*start, *start} : find_place(filter.start, filter.file);
  if (filter.size) {
    const std::optional<uint64_t> size = parse_number(filter.size->name);
    range.end = size ? range.start + *size : find_place(*filter.size, filter.file).end;
  }
  if (range.end <= range.start) {
    fail_usage("the filter at {} covers nothing; give a size or a later symbol after '/'",
               printable(filter.start.name));
  }
  const std::string text = fmt::format(
      "{} {:#x}/{:#x}", filter.action == "filter" ? "filter" : "stop", range.start, range.size());
  return filter.file.empty() ? text : text + "@" + filter.file;
}

}  // namespace

void resolve_address_filters(events::EventPlan& plan, const events::Targets& targets) {
  if (!plan.aux) return;
  std::string& text = plan.events[plan.aux->event].filter;
  std::vector<std::string> resolved;
  for (FilterParser parser(text); const std::optional<AddressFilter> filter = parser.next();) {
    if (!filter->file.empty() && targets.kind == events::Targets::Kind::Cpus)
      fail_usage("the kernel filters by a file only for a command or -p, and not for whole CPUs");
    resolved.push_back(in_kernels_words(*filter));
  }
  const uint64_t most =
      parse_integer(read_line(plan.aux->pmu.folder + "/nr_addr_filters")).value_or(0);
  if (resolved.size() > most) fail("this CPU's Intel PT has room for {}", count_of(most, "filter"));
  text = join(resolved, ",");
}

}  // namespace kvmprof::record
