#include "kvmprof/analysis/samples/name_coverage.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/base/text.h"
#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::analysis {
namespace {

using DsoKind = resolve::Dso::Kind;

constexpr double kNoteworthyPercent = 1;

bool is_generated(const resolve::Dso& dso) {
  return dso.kind() == DsoKind::Jit || dso.kind() == DsoKind::Ksymbol;
}

// Whether the whole file could name more than its excerpt, which lists the sections that it lacks.
// One that was made without section headers lists no .rodata.
bool may_have_more_symbols(const symbols::Binary& binary) {
  const symbols::ElfFile* const file = binary.program();
  return file && file->is_excerpt() &&
         (!file->section(".rodata") || file->section(".symtab") ||
          file->section(".gnu_debugdata") || file->section(".gopclntab"));
}

UnnamedSamples cause_in_guest_program(const resolve::Dso& dso) {
  if (is_generated(dso)) return kUnnamedGuestJit;
  if (const symbols::Binary* const binary = dso.binary()) {
    if (!may_have_more_symbols(*binary)) return kUnnamedGuestStripped;
    return binary->guest_roots().empty() ? kUnnamedGuestUncached : kUnnamedGuestNotInRoot;
  }
  return dso.description().path->starts_with('/') ? kUnnamedGuestNoFile : kUnnamedGuestVdso;
}

UnnamedSamples cause_of(const resolve::Frame& frame) {
  const resolve::Dso* const dso = frame.dso;
  if (dso && dso->description().in_guest_program) return cause_in_guest_program(*dso);
  if (perfdata::is_guest(frame.mode) && !(dso && dso->kind() == DsoKind::File))
    return perfdata::is_kernel(frame.mode) ? kUnnamedGuestKernel : kUnnamedGuestUser;
  if (!dso) return kUnnamedUnmapped;
  if (dso->kind() == DsoKind::Kernel || dso->kind() == DsoKind::Module) return kUnnamedKernel;
  return is_generated(*dso) ? kUnnamedJit : kUnnamedStripped;
}

}  // namespace

void NameCoverage::note_unnamed(resolve::SymbolStore& store, Diagnostics& diagnostics) const {
  resolve::Symbolizer& symbolizer = store.symbolizer();
  std::map<std::string_view, std::map<std::string_view, uint64_t>> samples_by_cause_and_dso;
  for (size_t index = 0; index < samples_by_frame_.size(); ++index) {
    if (samples_by_frame_[index] == 0) continue;
    const auto frame = static_cast<resolve::FrameId>(index);
    const resolve::Function& function = symbolizer.function(symbolizer.site(frame).function);
    if (!function.symbol.empty()) continue;
    const std::string_view cause = cause_of(store.stacks().frames[frame]).name;
    const std::string_view dso = function.dso ? std::string_view(*function.dso) : "";
    samples_by_cause_and_dso[cause][dso] += samples_by_frame_[index];
  }

  const uint64_t total = std::reduce(samples_by_frame_.begin(), samples_by_frame_.end());
  for (const auto& [cause, by_dso] : samples_by_cause_and_dso) {
    uint64_t samples = 0;
    for (const auto& [dso, count] : by_dso) samples += count;
    if (percent(samples, total) < kNoteworthyPercent) continue;
    const std::string_view worst =
        std::ranges::max_element(by_dso, {}, [](const auto& entry) { return entry.second; })->first;
    UnnamedSamples counter{cause};
    if (worst.empty() && cause == kUnnamedGuestKernel.name) counter = kUnmappedGuestKernel;
    if (worst.empty() && cause == kUnnamedGuestUser.name) counter = kUnmappedGuestUser;
    diagnostics.count(counter, percent(samples, total), worst);
  }
}

}  // namespace kvmprof::analysis
