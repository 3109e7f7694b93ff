#include "noted_disks.h"

#include <sys/utsname.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/disks/disk_roots.h"
#include "kvmprof/disks/disks_counters.h"

namespace kvmprof::disks {

Disks noted_disks_of(const SurveyedGuest& guest, const GuestSurvey& survey,
                     Diagnostics& diagnostics) {
  if (guest.disks.empty()) {
    diagnostics.count(kNoDisksNoted, guest.label());
    return {};
  }
  if (utsname host{}; uname(&host) != 0 || survey.hostname != host.nodename) {
    fail("--guest-disks: the recording names disks of the host '{}'; pass --guestroot VM=IMAGE",
         printable(survey.hostname));
  }
  Disks present;
  for (const auto& disk : guest.disks) {
    // QEMU would take a relative name such as "nbd:..." for an address.
    if (plain_guest_path(disk.path) == disk.path && is_disk(disk.path)) {
      present.push_back(disk);
    } else {
      diagnostics.count(kNotedDiskGone, guest.label(), disk.path);
    }
  }
  return present;
}

}  // namespace kvmprof::disks
