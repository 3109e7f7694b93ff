#include "kvmprof/symbols/elf/symbol_table.h"

#include <array>
#include <bit>
#include <numeric>
#include <tuple>

#include "kvmprof/symbols/elf/demangle.h"

namespace kvmprof::symbols {
namespace {

// Unlike a pointer to the member, a lambda is inlined.
constexpr auto kStartOf = [](const Symbol& symbol) { return symbol.start(); };

// The indexes of `symbols` by rising start, equal ones in their given order. A radix sort, because
// comparison sorts take several times as long over the symbols of a large program.
std::vector<uint32_t> order_by_start(std::span<const Symbol> symbols) {
  std::vector<uint32_t> order(symbols.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<uint64_t> starts(symbols.size());
  std::ranges::transform(symbols, starts.begin(), kStartOf);
  uint64_t varying_bits = 0;
  for (const uint64_t start : starts) varying_bits |= start ^ starts.front();

  constexpr unsigned kDigitBits = 11;
  constexpr uint64_t kDigitMask = (1U << kDigitBits) - 1;
  std::vector<uint32_t> sorted(order.size());
  for (unsigned shift = 0; shift < 64 && (varying_bits >> shift) != 0; shift += kDigitBits) {
    std::array<uint32_t, kDigitMask + 1> places{};
    for (const uint64_t start : starts) ++places[(start >> shift) & kDigitMask];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), uint32_t{0});
    for (const uint32_t index : order) {
      sorted[places[(starts[index] >> shift) & kDigitMask]++] = index;
    }
    order.swap(sorted);
  }
  return order;
}

template <typename T>
std::vector<T> rearranged(const std::vector<T>& items, std::span<const uint32_t> order) {
  std::vector<T> result;
  result.reserve(order.size());
  for (const uint32_t index : order) result.push_back(items[index]);
  return result;
}

// Most aliases in C++ are a constructor's or destructor's variants, such as C1 and C2, which
// demangle alike.
bool are_shown_alike(std::string_view first, std::string_view second) {
  if (first.size() != second.size()) return false;
  if (first == second) return true;
  if (!first.starts_with("_ZN") || !second.starts_with("_ZN")) return false;
  const auto at = static_cast<size_t>(std::ranges::mismatch(first, second).in1 - first.begin());
  return (first[at - 1] == 'C' || first[at - 1] == 'D') &&
         first.substr(at + 1) == second.substr(at + 1);
}

}  // namespace

// Ranks the names of one address as they are shown: fewer leading underscores, then longer, then
// not the SyS alias of a system call.
class SymbolTableBuilder::NameJudge {
 public:
  bool prefers(std::string_view challenger, std::string_view holder) {
    if (are_shown_alike(challenger, holder)) return false;
    if (holder.data() != ranked_.data()) holder_rank_ = rank(holder);
    const Rank challenger_rank = rank(challenger);
    const bool wins = challenger_rank > holder_rank_;
    ranked_ = wins ? challenger : holder;
    if (wins) holder_rank_ = challenger_rank;
    return wins;
  }

 private:
  using Rank = std::tuple<size_t, size_t, bool>;

  static Rank rank_as_is(std::string_view name) {
    const size_t underscores = std::min(name.find_first_not_of('_'), name.size());
    return {SIZE_MAX - underscores, name.size(),
            !name.starts_with("SyS") && !name.starts_with("compat_SyS")};
  }

  Rank rank(std::string_view name) {
    if (!is_mangled(name) || work_ > kMaxWork) return rank_as_is(name);
    const std::string shown = demangle(name);
    work_ += shown == name ? kMaxDemangledSize : shown.size();
    return rank_as_is(shown);
  }

  // In bytes of demangled text. A file of nothing but costly aliases must not stall us.
  static constexpr size_t kMaxWork = size_t{64} << 20;

  size_t work_ = 0;
  std::string_view ranked_;
  Rank holder_rank_;
};

const Symbol* SymbolTable::find(uint64_t address) const {
  if (symbols_.empty() || address < symbols_.front().start()) return nullptr;
  const size_t block = block_of(address);
  const auto after =
      std::ranges::upper_bound(symbols_.begin() + block_starts_[block],
                               symbols_.begin() + block_starts_[block + 1], address, {}, kStartOf);
  if (const Symbol& nearest = *(after - 1); address < nearest.end()) return &nearest;

  const auto resumed = std::ranges::upper_bound(resumptions_, address, {}, &Resumption::address);
  if (resumed == resumptions_.begin()) return nullptr;
  const Symbol& outer = symbols_[(resumed - 1)->symbol];
  return address < outer.end() ? &outer : nullptr;
}

void SymbolTable::index_blocks() {
  constexpr size_t kSymbolsPerBlock = 4;
  if (symbols_.empty()) return;
  const size_t blocks = (symbols_.size() / kSymbolsPerBlock) + 2;
  block_bits_ = static_cast<unsigned>(
      std::bit_width((symbols_.back().start() - symbols_.front().start()) / blocks));
  block_starts_.resize(blocks + 1);
  for (const Symbol& symbol : symbols_) ++block_starts_[block_of(symbol.start()) + 1];
  std::partial_sum(block_starts_.begin(), block_starts_.end(), block_starts_.begin());
}

void SymbolTable::find_resumptions() {
  // The symbols that have begun and may not have ended yet, innermost last.
  std::vector<size_t> open;
  const auto close_up_to = [&](uint64_t address) {
    while (!open.empty() && symbols_[open.back()].end() <= address) {
      const uint64_t end = symbols_[open.back()].end();
      while (!open.empty() && symbols_[open.back()].end() <= end) open.pop_back();
      if (!open.empty()) resumptions_.push_back({.address = end, .symbol = open.back()});
    }
  };
  for (size_t index = 0; index < symbols_.size(); ++index) {
    close_up_to(symbols_[index].start());
    open.push_back(index);
  }
  close_up_to(UINT64_MAX);
}

void SymbolTableBuilder::reserve(size_t count) {
  symbols_.reserve(count);
  bindings_.reserve(count);
}

void SymbolTableBuilder::keep_alive(std::shared_ptr<const void> storage) {
  name_storage_.push_back(std::move(storage));
}

std::string_view SymbolTableBuilder::keep(std::string text) {
  const auto kept = std::make_shared<const std::string>(std::move(text));
  keep_alive(kept);
  return *kept;
}

void SymbolTableBuilder::add(uint64_t start, uint64_t size, std::string_view name,
                             Binding binding) {
  symbols_.emplace_back(range_of(start, size), name, size > 0);
  bindings_.push_back(binding);
}

void SymbolTableBuilder::add_unsized(uint64_t start, uint64_t limit, std::string_view name,
                                     Binding binding) {
  symbols_.emplace_back(AddressRange{start, std::max(start, limit)}, name);
  bindings_.push_back(binding);
}

size_t SymbolTableBuilder::choose_alias(size_t first, size_t end, NameJudge& judge) const {
  // perf stretches unsized symbols before it chooses, which gives the last alias a size.
  const auto standing = [&](size_t index) {
    const bool stretches = index + 1 == end && symbols_[index].end() > symbols_[index].start();
    return std::pair(symbols_[index].is_sized() || stretches, bindings_[index]);
  };
  size_t best = first;
  for (size_t index = first + 1; index < end; ++index) {
    const bool wins = standing(index) == standing(best)
                          ? judge.prefers(symbols_[index].name(), symbols_[best].name())
                          : standing(index) > standing(best);
    if (wins) best = index;
  }
  return best;
}

SymbolTable SymbolTableBuilder::build() && {
  if (!std::ranges::is_sorted(symbols_, {}, kStartOf)) {
    const std::vector<uint32_t> order = order_by_start(symbols_);
    symbols_ = rearranged(symbols_, order);
    bindings_ = rearranged(bindings_, order);
  }
  NameJudge judge;
  size_t kept = 0;
  uint64_t sized_end = 0;
  for (size_t first = 0, next = 0; first < symbols_.size(); first = next) {
    while (next < symbols_.size() && symbols_[next].start() == symbols_[first].start()) ++next;
    const Symbol& best = symbols_[choose_alias(first, next, judge)];
    AddressRange range{best.start(), best.end()};
    if (best.is_sized()) {
      sized_end = std::max(sized_end, range.end);
    } else {
      // A label inside a function is not what that code is called.
      if (range.start < sized_end) continue;
      if (next < symbols_.size()) range.end = std::min(range.end, symbols_[next].start());
      for (const Symbol& alias : std::span(symbols_).subspan(first, next - first)) {
        if (alias.is_sized()) range.end = std::min(range.end, alias.end());
      }
    }
    if (!range.empty()) symbols_[kept++] = Symbol(range, best.name(), best.is_sized());
  }
  symbols_.erase(symbols_.begin() + static_cast<ptrdiff_t>(kept), symbols_.end());

  SymbolTable table;
  table.symbols_ = std::move(symbols_);
  table.name_storage_ = std::move(name_storage_);
  table.find_resumptions();
  table.index_blocks();
  return table;
}

}  // namespace kvmprof::symbols
