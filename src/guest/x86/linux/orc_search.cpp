#include "x86/linux/orc_search.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

namespace kvmprof::guest {
namespace {

constexpr uint64_t kSlot = unwind::OrcTable::kAddressSize;
// Ten times what a distribution's kernel has.
constexpr uint64_t kMaxRows = uint64_t{1} << 22;
constexpr uint64_t kMaxSearchedSize = uint64_t{256} << 20;
// Less than the addresses of the smallest kernel take.
constexpr uint64_t kSearchStep = uint64_t{64} << 10;
constexpr int kMaxCandidates = 8;

// Reads the words of the kernel's image as ORC's addresses, a page at a time.
class RelativeAddresses {
 public:
  explicit RelativeAddresses(const LinuxKernel& kernel) : kernel_(kernel), page_(kGuestPageSize) {}

  // The slots around `slot` whose targets rise and lie in the image.
  Range<GuestVirtual> run_around(GuestVirtual slot) {
    Range<GuestVirtual> run{slot, slot + kSlot};
    const auto may_grow = [&] { return run.size() < kMaxRows * kSlot; };
    while (may_grow() && rises_after(run.end - kSlot)) run.end = run.end + kSlot;
    while (may_grow() && rises_after(run.start - kSlot)) run.start = run.start - kSlot;
    return run;
  }

 private:
  bool rises_after(GuestVirtual slot) {
    const std::optional<GuestVirtual> first = target_of(slot);
    return first && first <= target_of(slot + kSlot);
  }

  std::optional<GuestVirtual> target_of(GuestVirtual slot) {
    const GuestVirtual page_start(align_down(slot.value, kGuestPageSize));
    if (page_start != page_start_) {
      page_start_ = page_start;
      is_mapped_ = kernel_.read(page_start, page_);
    }
    if (!is_mapped_) return std::nullopt;
    const int64_t distance = ByteReader(page_, std::endian::little).at(slot - page_start).i32();
    const GuestVirtual target = slot + static_cast<uint64_t>(distance);
    // A small number, such as zero, points at its own neighbourhood, which is no code.
    const bool is_far = std::abs(distance) > INT16_MAX;
    return is_far && target - kernel_.text.start < kMaxSearchedSize ? std::optional(target)
                                                                    : std::nullopt;
  }

  const LinuxKernel& kernel_;
  ByteBuffer page_;
  GuestVirtual page_start_;
  bool is_mapped_ = false;
};

// Without CONFIG_KALLSYMS_ALL nothing names the tables. They lie between the text and the init
// text: a long run of rising addresses, and right after it as many rows.
std::optional<unwind::OrcTable> search_orc(const LinuxKernel& kernel) {
  const GuestVirtual end = std::min(kernel.address_of("_sinittext").value_or(GuestVirtual()),
                                    kernel.text.start + kMaxSearchedSize);
  RelativeAddresses addresses(kernel);
  int candidates = 0;
  for (GuestVirtual slot(align_up(kernel.text.end.value, kSearchStep));
       kernel.text.end <= slot && slot < end && candidates < kMaxCandidates;) {
    const Range<GuestVirtual> run = addresses.run_around(slot);
    slot = GuestVirtual(align_up(run.end.value, kSearchStep));
    if (run.size() < kSearchStep) continue;
    ++candidates;
    // Old kernels align the rows to their size.
    for (const uint64_t padding : {0U, 2U, 4U}) {
      const OrcLocation location{run.start, run.end + padding, run.size() / kSlot};
      if (std::optional<unwind::OrcTable> table = read_orc(kernel, location, std::nullopt))
        return table;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<unwind::OrcTable> read_kernel_orc(const LinuxKernel& kernel) {
  if (kernel.word_size != 8) return std::nullopt;
  const std::optional<GuestVirtual> start = kernel.address_of("__start_orc_unwind_ip");
  const std::optional<GuestVirtual> stop = kernel.address_of("__stop_orc_unwind_ip");
  const std::optional<GuestVirtual> rows = kernel.address_of("__start_orc_unwind");
  if (!start || !stop || !rows) return search_orc(kernel);
  return read_orc(kernel, {*start, *rows, (*stop - *start) / kSlot}, std::nullopt);
}

std::optional<unwind::OrcTable> read_orc(const LinuxKernel& kernel, const OrcLocation& location,
                                         std::optional<unwind::OrcFormat> format) {
  if (location.count == 0 || location.count > kMaxRows) return std::nullopt;
  ByteBuffer addresses(location.count * kSlot);
  ByteBuffer rows(location.count * unwind::OrcTable::kRowSize);
  if (!kernel.read(location.addresses, addresses) || !kernel.read(location.rows, rows)) {
    return std::nullopt;
  }
  if (!format) format = unwind::probe_orc_format(rows);
  if (!format) return std::nullopt;
  return unwind::OrcTable(*format, location.addresses.value, std::move(addresses), std::move(rows));
}

}  // namespace kvmprof::guest
