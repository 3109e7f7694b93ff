#pragma once

#include "kvmprof/base/diagnostics.h"

#include "guest_survey.h"

namespace kvmprof::disks {

// Those of a guest's noted disks that are there. Fails for a recording of another host, where the
// same paths mean other disks.
Disks noted_disks_of(const SurveyedGuest& guest, const GuestSurvey& survey,
                     Diagnostics& diagnostics);

}  // namespace kvmprof::disks
