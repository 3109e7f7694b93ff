#include "tasks/guest_task_reader.h"

#include <algorithm>

#include "kvmprof/base/error.h"

namespace kvmprof::guest {
namespace {

// For one sample. The next goes on where it stopped.
constexpr int kMaxSurveyed = 1024;

std::optional<ProgramLayout> find_program_layout(const LinuxKernel& kernel,
                                                 const KernelTypes& types,
                                                 Diagnostics& diagnostics) {
  try {
    ProgramLayout layout{AreaLayout(types), MappedFileLayout(kernel, types)};
    if (!kernel.address_of("init_task")) {
      diagnostics.add(
          "its samples have processes and programs, but build ids only where a process has touched "
          "a file's first page: its kallsyms has no data symbols (CONFIG_KALLSYMS_ALL)");
    }
    return layout;
  } catch (const Error& error) {
    diagnostics.add("its samples have processes, but no programs: {}", error.what());
    return std::nullopt;
  }
}

// What was seen at the time of the sample counts for more than what is there a moment later.
bool was_seen(const SampledVmas& sighting, AddressRange range) {
  return std::ranges::any_of(
             sighting.areas,
             [&](const ExecutableVma& area) { return area.range.overlaps(range); }) ||
         std::ranges::any_of(sighting.strays, [&](uint64_t at) { return range.contains(at); });
}

}  // namespace

GuestTaskReader::GuestTaskReader(std::shared_ptr<const LinuxKernel> linux_kernel,
                                 const KernelTypes& types, SpaceListener& listener,
                                 Diagnostics& diagnostics)
    : kernel(std::move(linux_kernel)),
      tasks(types),
      per_cpu(*kernel, types),
      programs(find_program_layout(*kernel, types, diagnostics)),
      ledger(listener) {}

SampledSpace GuestTaskReader::account_for(const SampledVmas& sighting, bool whole, uint64_t time) {
  const SentMapsCache::Wants wants = ledger.wants(sighting, time);
  const bool surveys = whole && wants.survey_from != UINT64_MAX;
  SentMapsCache::Findings findings;
  if (programs && (surveys || !wants.areas.empty())) {
    VmaNamer namer(*kernel, *programs, sighting.space);
    for (const ExecutableVma& area : wants.areas) findings.code.push_back(namer.name(area));
    if (surveys) survey(sighting, wants.survey_from, namer, findings);
  }
  return ledger.enter(sighting, findings, time);
}

void GuestTaskReader::survey(const SampledVmas& sighting, uint64_t address, VmaNamer& namer,
                             SentMapsCache::Findings& findings) {
  uint64_t unsettled = UINT64_MAX;
  for (int count = 0; count < kMaxSurveyed; ++count) {
    const std::optional<ExecutableVma> area = namer.next_code(address);
    if (!area) break;
    if (!was_seen(sighting, area->range)) {
      if (!ledger.knows(sighting.space, *area)) findings.code.push_back(namer.name(*area));
    } else if (std::ranges::find(sighting.areas, *area) == sighting.areas.end()) {
      unsettled = std::min(unsettled, area->range.start);
    }
  }
  findings.surveyed_until = std::min(address, unsettled);
}

std::shared_ptr<GuestTaskReader> open_task_atlas(std::shared_ptr<const LinuxKernel> kernel,
                                                 SpaceListener& listener,
                                                 Diagnostics& diagnostics) {
  try {
    const KernelTypes types(*kernel);
    return std::make_shared<GuestTaskReader>(std::move(kernel), types, listener, diagnostics);
  } catch (const Error& error) {
    diagnostics.add("its samples have the kernel's names, but no processes or programs: {}",
                    error.what());
    return nullptr;
  }
}

}  // namespace kvmprof::guest
