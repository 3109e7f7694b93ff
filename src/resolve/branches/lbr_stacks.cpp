#include "branches/lbr_stacks.h"

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof::resolve {
namespace {

uint64_t count_branch_registers(const perfdata::Metadata& metadata) {
  std::vector<perfdata::PmuCapability> all = metadata.cpu_pmu_capabilities;
  for (const perfdata::PmuCapabilities& pmu : metadata.pmu_capabilities)
    all.insert(all.end(), pmu.capabilities.begin(), pmu.capabilities.end());
  const auto found = std::ranges::find(all, "branches", &perfdata::PmuCapability::name);
  return found == all.end() ? 0 : parse_integer<uint16_t>(found->value).value_or(0);
}

bool can_be_stitched(const perfdata::Event& event) {
  return perfdata::has_branch_call_stack(event.attr) &&
         (event.attr.branch_sample_type & PERF_SAMPLE_BRANCH_HW_INDEX) != 0;
}

// None in a kernel's thread, whatever calls the registers still hold. The last call's target would
// not do instead: it may be an entry of a PLT, or have been left by a tail call.
std::optional<uint64_t> user_address(ByteReader chain) {
  while (!chain.at_end()) {
    if (chain.u64() == PERF_CONTEXT_USER && !chain.at_end()) return chain.u64();
  }
  return std::nullopt;
}

}  // namespace

LbrStacks::LbrStacks(const perfdata::Metadata& metadata, bool stitches, size_t max_depth)
    : registers_(stitches ? count_branch_registers(metadata) : 0), max_depth_(max_depth) {
  if (stitches && (registers_ == 0 || std::ranges::none_of(metadata.events, can_be_stitched))) {
    fail(
        "--stitch-lbr needs LBR call stacks with the numbers of their registers, which this "
        "recording lacks; record with --call-graph lbr");
  }
}

// In a guest's sample, the calls may be those by which the VMM came to run it.
std::span<const uint64_t> LbrStacks::read(const perfdata::Sample& sample,
                                          const perfdata::Attr& attr) {
  const std::optional<uint64_t> innermost = user_address(sample.callchain);
  if (perfdata::is_guest(sample.mode) || !innermost) return {};
  OpenCalls present;
  perfdata::BranchCursor cursor(sample, attr);
  while (const auto call = cursor.next()) present.calls.push_back(*call);
  if (present.calls.empty()) return {};

  const auto latest =
      registers_ > 0 ? perfdata::latest_branch_register(sample, attr) : std::nullopt;
  if (latest) {
    constexpr size_t kMostThreads = 1 << 14;
    if (last_by_thread_.size() == kMostThreads) last_by_thread_.clear();
    present.latest_register = *latest % registers_;
    present.recorded = present.calls.size();
    OpenCalls& last = last_by_thread_[sample.tid];
    stitch(present, last);
    last = present;
  }
  addresses_ = {*innermost};
  for (const perfdata::Branch& call : present.calls) addresses_.push_back(call.from);
  return addresses_;
}

// The oldest call that is still known must be the one that the same register held before.
void LbrStacks::stitch(OpenCalls& present, const OpenCalls& earlier) const {
  const uint64_t oldest_register =
      (present.latest_register + registers_ - (present.recorded - 1) % registers_) % registers_;
  const size_t shared = (earlier.latest_register + registers_ - oldest_register) % registers_;
  if (shared >= earlier.recorded) return;
  const perfdata::Branch then = earlier.calls[shared];
  const perfdata::Branch now = present.calls.back();
  if (then.from != now.from || then.to != now.to || then.flags != now.flags) return;
  for (const perfdata::Branch& call : std::span(earlier.calls).subspan(shared + 1)) {
    if (present.calls.size() < max_depth_) present.calls.push_back(call);
  }
}

}  // namespace kvmprof::resolve
