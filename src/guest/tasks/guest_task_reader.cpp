#include "tasks/guest_task_reader.h"

#include "kvmprof/base/error.h"
#include "kvmprof/guest/guest_counters.h"

namespace kvmprof::guest {
namespace {

// The VMAs surveyed for one sample. The next sample goes on from there.
constexpr int kMaxSurveyed = 1024;

// Without it, generated code merely has no names, and containers' files no outer paths.
std::optional<NameLookupLayout> find_name_lookup_layout(const KernelTypes& types) try {
  return NameLookupLayout(types);
} catch (const Error&) {
  return std::nullopt;
}

std::optional<ProgramLayout> find_program_layout(const LinuxKernel& kernel,
                                                 const KernelTypes& types,
                                                 Diagnostics& diagnostics) {
  try {
    ProgramLayout layout{VmaLayout(types), MappedFileLayout(kernel, types),
                         find_name_lookup_layout(types), kernel.address_of("init_task")};
    if (!layout.first_task) diagnostics.count(kNoPageCache);
    return layout;
  } catch (const Error& error) {
    diagnostics.count(kNoVmaLayout, error.what());
    return std::nullopt;
  }
}

// What was seen at the time of the sample counts for more than what is there a moment later.
bool was_seen(const SampledVmas& seen, AddressRange range) {
  return std::ranges::any_of(seen.vmas,
                             [&](const ExecutableVma& vma) { return vma.range.overlaps(range); }) ||
         std::ranges::any_of(seen.unmapped_addresses,
                             [&](uint64_t at) { return range.contains(at); });
}

}  // namespace

GuestTaskReader::GuestTaskReader(std::shared_ptr<const LinuxKernel> linux_kernel,
                                 const KernelTypes& types, MmListener& listener,
                                 CopyListener* copies, Diagnostics& diagnostics)
    : kernel(std::move(linux_kernel)),
      tasks(types),
      cgroups(types),
      per_cpu(*kernel, types),
      programs(find_program_layout(*kernel, types, diagnostics)),
      sent_maps(listener) {
  if (copies && programs) copier.emplace(*kernel, *programs, *copies, diagnostics);
}

SampledMm GuestTaskReader::account_for(const SampledVmas& seen, bool whole, uint64_t time) {
  const SentMapsCache::Wants wants = sent_maps.wants(seen, time);
  const bool surveys = whole && wants.survey_from != UINT64_MAX;
  SentMapsCache::Findings findings;
  if (programs && (surveys || !wants.vmas.empty())) {
    VmaNamer namer(*kernel, *programs, seen.mm);
    for (const ExecutableVma& vma : wants.vmas) findings.code.push_back(namer.name(vma));
    if (surveys) survey(seen, wants.survey_from, namer, findings);
  }
  if (!copier) {
    for (NamedVma& code : findings.code) code.named.file = 0;
  }
  const SampledMm mm = sent_maps.enter(seen, findings, time);
  if (copier && mm.number != 0) {
    sent_maps.visit_code(seen, [&](const NamedVma& code, std::optional<uint64_t> address) {
      copier->wish_for({seen.mm, mm.number, time}, code, address);
    });
  }
  return mm;
}

void GuestTaskReader::survey(const SampledVmas& seen, uint64_t address, VmaNamer& namer,
                             SentMapsCache::Findings& findings) {
  uint64_t unsettled = UINT64_MAX;
  for (int count = 0; count < kMaxSurveyed; ++count) {
    const std::optional<ExecutableVma> vma = namer.next_code(address);
    if (!vma) break;
    if (!was_seen(seen, vma->range)) {
      if (!sent_maps.knows(seen.mm, *vma)) findings.code.push_back(namer.name(*vma));
    } else if (std::ranges::find(seen.vmas, *vma) == seen.vmas.end()) {
      unsettled = std::min(unsettled, vma->range.start);
    }
  }
  findings.surveyed_until = std::min(address, unsettled);
}

std::shared_ptr<GuestTaskReader> open_task_reader(std::shared_ptr<const LinuxKernel> kernel,
                                                  MmListener& listener, Diagnostics& diagnostics,
                                                  CopyListener* copies) {
  try {
    const KernelTypes types(*kernel);
    return std::make_shared<GuestTaskReader>(std::move(kernel), types, listener, copies,
                                             diagnostics);
  } catch (const Error& error) {
    diagnostics.count(kNoTaskLayout, error.what());
    return nullptr;
  }
}

std::optional<uint64_t> copy_sampled_code(GuestTaskReader& reader, uint64_t now,
                                          uint64_t patience) {
  return reader.copier ? reader.copier->copy(now, patience) : std::nullopt;
}

}  // namespace kvmprof::guest
