#include "match/kernel_match.h"

#include <algorithm>
#include <vector>

#include <fmt/core.h>

#include "kvmprof/base/bytes.h"
#include "kvmprof/base/text.h"

#include "x86/kernel_addresses.h"

namespace kvmprof::ksyms {
namespace {

// No kernel's image is larger.
constexpr uint64_t kMaxImageSize = uint64_t{128} << 20;
constexpr uint64_t kMaxFunctionSize = uint64_t{128} << 10;
constexpr size_t kMinWholeKernelSymbols = 10'000;
constexpr AddressRange kUpperHalf{uint64_t{1} << 63, UINT64_MAX};

// A few samples may come from a boot loader, or from the kernel before a reboot.
constexpr double kMaxPercentOutside = 2;
// No kernel's text is larger, so code further from a text than this is another kernel's.
constexpr uint64_t kMaxTextSize = uint64_t{32} << 20;
// With a larger share, those inside the text may be the strays.
constexpr double kMaxPercentStray = 34;
// Where the layout is not known, modules may lie next to the text.
constexpr double kMaxPercentOutsideElsewhere = 90;
// Another kernel's padding takes about 3% of the addresses.
constexpr double kMaxPercentInPadding = 0.5;

// Where code that is not in `extent` speaks against it.
AddressRange image_area(AddressRange extent) {
  if (extent.start == x86::kKernelLinkAddress) {
    return {x86::kKernelImageArea.start, x86::kModulesWithoutKaslr};
  }
  if (x86::kKernelImageArea.contains(extent.start)) return x86::kKernelImageArea;
  return {align_down(extent.start, kMaxImageSize), range_of(extent.end, kMaxImageSize).end};
}

// Of the samples in `area` and outside `extent`, how many are strays, given that `inside` samples
// are not. Where the host's text overlaps the extent, those inside may be the host's and prove
// nothing.
uint64_t count_strays(std::span<const uint64_t> sampled, AddressRange extent, AddressRange area,
                      AddressRange host_text, uint64_t inside) {
  // An old perf gave the text no real end.
  if (host_text.size() > kMaxImageSize) host_text = range_of(host_text.start, kMaxTextSize);
  if (inside == 0 || host_text.overlaps(extent)) return 0;
  const AddressRange nearby{extent.start - std::min(extent.start, kMaxTextSize),
                            range_of(extent.end, kMaxTextSize).end};
  uint64_t certain = 0;
  uint64_t likely = 0;
  for (const uint64_t address : sampled) {
    if (extent.contains(address) || !area.contains(address)) continue;
    const bool is_far = !nearby.contains(address);
    const bool is_hosts = host_text.contains(address);
    if (is_far || is_hosts) ++(is_far && is_hosts ? certain : likely);
  }
  return certain + (percent(likely, likely + inside) <= kMaxPercentStray ? likely : 0);
}

// perf's map ends at _etext, or from 6.8 at _edata.
std::string refuse_by_size(const KernelSymbols& symbols, const KernelFacts& facts, uint64_t shift) {
  const AddressRange text = recorded_text(facts);
  if (text.empty() || symbols.bounds.etext == 0) return {};
  const uint64_t end = text.end - shift;
  if (end == symbols.bounds.etext || end == symbols.bounds.edata) return {};
  return fmt::format("it is of another kernel, with {:#x} bytes of text where {:#x} were recorded",
                     symbols.bounds.etext - (text.start - shift), text.size());
}

bool is_padding(const symbols::SymbolTable& table, const symbols::Symbol& symbol,
                uint64_t address) {
  if (symbol.name().starts_with("__pfx_")) {
    return !x86::may_be_sampled_in_padding(symbol.end() - address);
  }
  // Some sections are aligned to megabytes. In a trimmed list such a gap may hold functions.
  return table.symbols().size() >= kMinWholeKernelSymbols &&
         address - symbol.start() >= kMaxFunctionSize;
}

// New kernels round their text up to 2 MB, so many have the same size. But no code runs in the
// padding between functions, and by the symbols of another kernel some would.
std::string refuse_by_padding(const symbols::SymbolTable& table, uint64_t shift,
                              std::span<const uint64_t> sampled) {
  // One hot loop must not outvote all other code.
  std::vector<uint64_t> distinct(sampled.begin(), sampled.end());
  std::ranges::sort(distinct);
  distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());

  uint64_t named = 0;
  uint64_t in_padding = 0;
  for (const uint64_t address : distinct) {
    const symbols::Symbol* const symbol = table.find(address - shift);
    if (symbol == nullptr) continue;
    ++named;
    if (is_padding(table, *symbol, address - shift)) ++in_padding;
  }
  if (percent(in_padding, named) <= kMaxPercentInPadding) return {};
  return fmt::format(
      "it is of another kernel or boot: {} of {} sampled addresses fall between its functions",
      in_padding, named);
}

}  // namespace

SampleEvidence weigh_samples(std::span<const uint64_t> sampled, AddressRange extent,
                             AddressRange host_text) {
  const bool is_x86 = x86::kKernelImageArea.contains(extent.start);
  const AddressRange area = image_area(extent);
  const AddressRange any_kernel = is_x86 ? x86::kKernelImageArea : kUpperHalf;
  SampleEvidence evidence;
  uint64_t far_away = 0;
  for (const uint64_t address : sampled) {
    if (extent.contains(address)) {
      ++evidence.inside;
    } else if (area.contains(address)) {
      ++evidence.outside;
    } else if (any_kernel.contains(address)) {
      ++far_away;
    }
  }
  evidence.outside -= count_strays(sampled, extent, area, host_text, evidence.inside);
  // With none inside, these are not its modules but a kernel that lies elsewhere.
  if (evidence.inside == 0) evidence.outside += far_away;
  evidence.contradicts = percent(evidence.outside, evidence.inside + evidence.outside) >
                         (is_x86 ? kMaxPercentOutside : kMaxPercentOutsideElsewhere);
  return evidence;
}

AddressRange recorded_text(const KernelFacts& facts) {
  // Before 4.17 perf let the map run on to the first module, or to the end of the address space.
  const bool ends_at_module = std::ranges::any_of(
      facts.modules, [&](const KernelModule& m) { return m.range.start == facts.text.end; });
  if (facts.text.start == 0 || facts.text.size() > kMaxImageSize || ends_at_module) return {};
  return facts.text;
}

KernelMatch match_kernel(const KernelSymbols& symbols, const KernelFacts& facts,
                         std::span<const uint64_t> sampled, AddressRange host_text) {
  KernelMatch match;
  const auto refuse = [&](std::string reason) {
    match.refusal = std::move(reason);
    return match;
  };

  if (!symbols.build_id.empty() && !facts.build_id.empty()) {
    match.confirmed = symbols.build_id == facts.build_id;
    if (!match.confirmed) {
      return refuse(fmt::format("it is of another kernel, with build id {} where {} was recorded",
                                symbols.build_id.hex(), facts.build_id.hex()));
    }
  }

  if (facts.reference_address != 0 && !facts.reference_symbol.empty()) {
    const uint64_t reference = symbols.bounds.address_of(facts.reference_symbol);
    if (reference == 0 && symbols.text.start != facts.reference_address) {
      return refuse(fmt::format("it lacks {}, which tells where the kernel lay",
                                printable(facts.reference_symbol)));
    }
    match.shift = reference == 0 ? 0 : facts.reference_address - reference;
    match.supported = true;
  }
  if (std::string why = refuse_by_size(symbols, facts, match.shift); !why.empty()) {
    return refuse(std::move(why));
  }

  const SampleEvidence evidence =
      weigh_samples(sampled, shifted(symbols.extent, match.shift), host_text);
  const auto unnamed = static_cast<uint64_t>(std::ranges::count_if(sampled, [&](uint64_t address) {
    return symbols.extent.contains(address - match.shift) &&
           symbols.table->find(address - match.shift) == nullptr;
  }));
  // The extent also holds the data between the text and the init text.
  if (evidence.contradicts ||
      percent(unnamed, evidence.inside + evidence.outside) > kMaxPercentOutside) {
    return refuse(
        fmt::format("it is of another kernel or boot: {} of {} kernel samples lie outside its text",
                    evidence.outside + unnamed, evidence.inside + evidence.outside));
  }
  match.supported = match.supported || evidence.confirms();
  return refuse(refuse_by_padding(*symbols.table, match.shift, sampled));
}

}  // namespace kvmprof::ksyms
