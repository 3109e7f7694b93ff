#pragma once

#include "kvmprof/analysis/exits/exit_profile.h"
#include "kvmprof/analysis/why/diagnosis.h"

namespace kvmprof::analysis {

// For a profile that diagnose_host() can read.
ExitSettings exit_settings_for_diagnosis(const FilterSettings& filter);

// The vCPUs' times, and the causes that lie outside the guest.
Diagnosis diagnose_host(const ExitProfile& profile, const resolve::RecordedVm& vm);

}  // namespace kvmprof::analysis
