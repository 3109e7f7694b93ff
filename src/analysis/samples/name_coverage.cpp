#include "kvmprof/analysis/samples/name_coverage.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/base/text.h"
#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/symbols/find/build_id_cache.h"

namespace kvmprof::analysis {
namespace {

using DsoKind = resolve::Dso::Kind;
using DsoCoverage = resolve::Dso::Coverage;
using ShownVms = absl::flat_hash_set<const resolve::RecordedVm*>;

constexpr double kNoteworthyPercent = 1;

struct NamelessCause {
  UnnamedSamples counter;
  std::string wanted_file;
};

std::string recorded_build(const resolve::Dso::Description& file) {
  std::string_view path = *file.path;
  consume_suffix(path, " (deleted)");
  return file.build_id.empty() ? fmt::format("{} as it was recorded", path)
                               : fmt::format("{} with build id {}", path, file.build_id.hex());
}

NamelessCause cause_of_lacking_file(const resolve::Dso& dso) {
  const resolve::Dso::Description& file = dso.description();
  if (!file.path->starts_with('/'))
    return {file.in_guest_program ? kUnnamedGuestVdso : kUnnamedStripped};
  if (file.sought == resolve::Dso::Sought::InVain) return {kUnnamedUncheckable};
  if (!file.in_guest_program) return {kUnnamedNoFile, recorded_build(file)};
  if (file.sought == resolve::Dso::Sought::AlsoInRoots)
    return {kUnnamedGuestNotInRoot, recorded_build(file)};
  return {dso.coverage() == DsoCoverage::Excerpt ? kUnnamedGuestUncached : kUnnamedGuestNoFile};
}

NamelessCause cause_in_file(const resolve::Dso& dso) {
  if (dso.coverage() == DsoCoverage::Full) return {kUnnamedOutsideSymbols};
  if (dso.coverage() != DsoCoverage::Stripped) return cause_of_lacking_file(dso);
  const resolve::Dso::Description& file = dso.description();
  if (!file.in_guest_program) return {kUnnamedStripped};
  if (!file.path->starts_with('/')) return {kUnnamedGuestVdso};
  if (file.build_id.empty()) return {kUnnamedGuestNoBuildId};
  return {kUnnamedGuestStripped, fmt::format("{}/{}.debug", symbols::SearchPaths().debug_dir,
                                             symbols::build_id_path(file.build_id))};
}

// Code with no DSO does not tell its VM, so a step is given for as long as any shown VM could use
// it.
NamelessCause cause_outside_guest_programs(const resolve::Dso* dso, perfdata::CpuMode mode,
                                           const ShownVms& vms) {
  const auto all_vms = [&](bool resolve::RecordedVm::* have) {
    return std::ranges::all_of(vms, have);
  };
  if (!perfdata::is_kernel(mode))
    return {all_vms(&resolve::RecordedVm::has_tasks) ? kUnmappedGuestUser : kUnnamedGuestNoTasks};
  if ((dso && dso->coverage() == DsoCoverage::Full) ||
      all_vms(&resolve::RecordedVm::has_kernel_symbols))
    return {kUnnamedOutsideGuestKernel};
  return {dso ? kUnnamedGuestKernel : kUnmappedGuestKernel};
}

NamelessCause cause_of(const resolve::Dso* dso, perfdata::CpuMode mode, const ShownVms& vms) {
  if (dso && dso->kind() == DsoKind::File) return cause_in_file(*dso);
  if (dso && dso->is_generated_in_guest()) return {kUnnamedGuestJit};
  if (perfdata::is_guest(mode)) return cause_outside_guest_programs(dso, mode, vms);
  if (!dso || dso->kind() == DsoKind::Memory) return {kUnnamedUnmapped};
  const bool has_names = dso->coverage() == DsoCoverage::Full;
  if (dso->kind() == DsoKind::Jit) return {has_names ? kUnnamedOutsideJitMap : kUnnamedJit};
  return {has_names ? kUnnamedOutsideKernel : kUnnamedKernel};
}

}  // namespace

void NameCoverage::note_unnamed(resolve::SymbolStore& store, Diagnostics& diagnostics) const {
  resolve::Symbolizer& symbolizer = store.symbolizer();
  std::map<std::pair<const resolve::Dso*, perfdata::CpuMode>, uint64_t> unnamed;
  for (size_t index = 0; index < samples_by_frame_.size(); ++index) {
    if (samples_by_frame_[index] == 0) continue;
    const auto id = static_cast<resolve::FrameId>(index);
    if (!symbolizer.function(symbolizer.site(id).function).symbol.empty()) continue;
    const resolve::Frame& frame = store.stacks().frames[id];
    unnamed[{frame.dso, frame.mode}] += samples_by_frame_[index];
  }

  using Culprit = std::pair<std::string_view, std::string>;  // the DSO's name, and its wanted file
  std::map<std::string_view, std::map<Culprit, uint64_t>> samples_by_cause;
  for (const auto& [place, samples] : unnamed) {
    const auto [dso, mode] = place;
    const NamelessCause cause = cause_of(dso, mode, vms_);
    const std::string_view name = dso ? std::string_view(*dso->description().short_name) : "";
    samples_by_cause[cause.counter.name][{name, cause.wanted_file}] += samples;
  }

  const uint64_t total = std::reduce(samples_by_frame_.begin(), samples_by_frame_.end());
  for (const auto& [cause, by_culprit] : samples_by_cause) {
    uint64_t samples = 0;
    for (const auto& [culprit, count] : by_culprit) samples += count;
    if (percent(samples, total) < kNoteworthyPercent) continue;
    const auto& [worst, wanted_file] =
        std::ranges::max_element(by_culprit, {}, [](const auto& entry) {
          return entry.second;
        })->first;
    diagnostics.count(UnnamedSamples{cause}, percent(samples, total), worst, wanted_file);
  }
}

}  // namespace kvmprof::analysis
