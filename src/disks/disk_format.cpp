#include "disk_format.h"

#include <array>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

namespace kvmprof::disks {

std::string safe_format_of(const perfdata::VmDescription::Disk& disk) {
  constexpr uint32_t kQcowMagic = 0x514649fb;
  constexpr size_t kIncompatibleFeaturesAt = 72;
  constexpr uint64_t kExternalDataFile = 1 << 2;

  const auto& [path, format] = disk;
  if (format == "raw" || format == "qcow2") return format;
  if (!format.empty())
    fail("{} has the format {}; only raw and qcow2 are read", printable(path), printable(format));
  if (path.ends_with(".raw")) return "raw";
  if (path.ends_with(".qcow2")) return "qcow2";

  std::array<std::byte, kIncompatibleFeaturesAt + sizeof(uint64_t)> start{};
  if (!read_fully(open_for_reading(path).get(), start))
    fail_errno("cannot read {}", printable(path));
  ByteReader header(start, std::endian::big);
  if (header.u32() != kQcowMagic) return "raw";
  const uint32_t version = header.u32();
  const bool has_backing_file = header.u64() != 0;
  const uint64_t features = version > 2 ? header.at(kIncompatibleFeaturesAt).u64() : 0;
  if (has_backing_file || (features & kExternalDataFile) != 0) {
    fail(
        "{} begins like a qcow2 image that refers to other files, which the guest of a raw disk "
        "can feign; give --guestroot a link to it whose name ends in .qcow2 or .raw",
        printable(path));
  }
  return "qcow2";
}

}  // namespace kvmprof::disks
