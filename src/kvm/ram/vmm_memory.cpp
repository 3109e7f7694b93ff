#include "ram/vmm_memory.h"

#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include "kvmprof/base/ranges.h"
#include "kvmprof/guest/x86/mmu/paging.h"
#include "kvmprof/kvm/discover/vm.h"
#include "kvmprof/kvm/ram/vmm_access.h"

#include "ram/layout/ram_blocks.h"

namespace kvmprof::kvm {
namespace {

// Gathers reads for as few system calls as the kernel's limit allows.
class RemoteReads {
 public:
  // NOLINTNEXTLINE(*-member-init): filling the arrays would cost more than a small read
  explicit RemoteReads(int pid) : pid_(pid) {}

  bool add(VmmAddress from, MutableBytes into) {
    if (count_ == local_.size() && !flush()) return false;
    local_[count_] = {into.data(), into.size()};
    remote_[count_++] = {reinterpret_cast<void*>(from.value), into.size()};  // NOLINT(*-int-to-ptr)
    size_ += into.size();
    return true;
  }

  bool flush() {
    const size_t count = std::exchange(count_, 0);
    return count == 0 ||
           std::cmp_equal(process_vm_readv(pid_, local_.data(), count, remote_.data(), count, 0),
                          std::exchange(size_, 0));
  }

 private:
  int pid_;
  size_t count_ = 0;
  size_t size_ = 0;
  std::array<iovec, IOV_MAX> local_;
  std::array<iovec, IOV_MAX> remote_;
};

class VmmMemory : public guest::PhysicalMemory {
 public:
  struct Part {
    Range<GuestPhysical> guest;
    RamSegment segment;
  };

  VmmMemory(int pid, std::vector<Part> parts) : pid_(pid), parts_(std::move(parts)) {}

  bool read_all(std::span<const Piece> pieces) const override {
    RemoteReads reads(pid_);
    for (auto [address, into] : pieces) {
      while (!into.empty()) {
        const size_t size = read_some(address, into, reads);
        if (size == 0) return false;
        address = address + size;
        into = into.subspan(size);
      }
    }
    return reads.flush();
  }

  guest::PhysicalRanges touched(Range<GuestPhysical> range) const override {
    return list(&RamSegment::touched, range);
  }
  guest::PhysicalRanges resident(Range<GuestPhysical> range) const override {
    return list(&RamSegment::resident, range);
  }

 private:
  guest::PhysicalRanges list(decltype(&RamSegment::touched) kind,
                             Range<GuestPhysical> range) const {
    guest::PhysicalRanges ranges;
    for (const auto& [guest, segment] : parts_) {
      const Range part = intersection(guest, range);
      if (part.empty()) continue;
      for (const auto [start, end] :
           (segment.*kind)({part.start - guest.start, part.end - guest.start})) {
        extend_ranges(ranges, {guest.start + start, guest.start + end});
      }
    }
    return ranges;
  }

  // Takes as many bytes as can be read in one way. None means failure.
  size_t read_some(GuestPhysical address, MutableBytes into, RemoteReads& reads) const {
    const auto part =
        std::ranges::upper_bound(parts_, address, {}, [](const Part& p) { return p.guest.end; });
    if (part == parts_.end() || !part->guest.contains(address)) return 0;
    const RamSegment& segment = part->segment;
    const uint64_t offset = address - part->guest.start;
    const uint64_t limit = offset + std::min<uint64_t>(into.size(), part->guest.end - address);
    const RamSegment::Page kind = segment.page_at(offset);
    uint64_t end = align_up(offset + 1, guest::kGuestPageSize);
    while (end < limit && segment.page_at(end) == kind) end += guest::kGuestPageSize;

    into = into.first(std::min(end, limit) - offset);
    const bool ok = kind == RamSegment::Page::Pinnable   ? reads.add(segment.start() + offset, into)
                    : kind == RamSegment::Page::Delicate ? segment.read_gently(offset, into)
                                                         : segment.read_absent(offset, into);
    return ok ? into.size() : 0;
  }

  int pid_;
  std::vector<Part> parts_;  // by rising guest address
};

std::string ways_to_get_access() {
  const std::string scope = read_line("/proc/sys/kernel/yama/ptrace_scope");
  if (scope == "3") return "kernel.yama.ptrace_scope is 3, which forbids that until the next boot";
  if (scope == "1" || scope == "2") {
    return fmt::format("as kernel.yama.ptrace_scope is {}, run as root or with CAP_SYS_PTRACE",
                       scope);
  }
  return "run as root, with CAP_SYS_PTRACE, or as the VMM's user and group";
}

[[noreturn]] void fail_unreadable(int code) {
  if (code == ESRCH || code == ENOENT) throw VmmUnreadable("the VMM has exited");
  if (code != EPERM && code != EACCES) {
    throw VmmUnreadable("cannot read the VMM's memory: " + errno_text(code));
  }
  throw VmmUnreadable(
      "no permission to read the guest's memory, which takes ptrace rights over the VMM; " +
      ways_to_get_access());
}

}  // namespace

// The kernel checks the right to read before it finds that there is nothing at this address.
void check_vmm_access(int pid) {
  std::byte byte{};
  RemoteReads reads(pid);
  reads.add(VmmAddress(0), mutable_bytes_of(byte));
  if (!reads.flush() && errno != EFAULT) fail_unreadable(errno);
}

bool ksm_runs() { return read_line("/sys/kernel/mm/ksm/run") == "1"; }

VmmProcess::VmmProcess(int pid) {
  check_vmm_access(pid);
  if (is_encrypted(pid)) throw VmmUnreadable(kEncryptedGuest);
  const std::string folder = fmt::format("/proc/{}/", pid);
  const auto open_file = [&](const char* name) {
    UniqueFd file = open_regular_file(folder + name);
    if (!file) fail_unreadable(errno);
    return file;
  };
  files_ = std::make_shared<VmmFiles>(VmmFiles{pid, open_file("pagemap"), open_file("mem")});
  maps_ = parse_process_maps(try_read_file(folder + "maps").value_or(""));
  stated_ram_ = ram_from_command_line(try_read_file(folder + "cmdline").value_or(""));
}

std::shared_ptr<const guest::PhysicalMemory> VmmProcess::memory(const RamLayout& layout) const {
  std::vector<VmmMemory::Part> parts;
  for (const Memslot& memslot : layout.memslots) {
    if (memslot.doubtful) continue;
    for (const ProcessMapping& mapping : maps_) {
      const Range range = intersection(
          memslot.in_vmm(), {VmmAddress(mapping.range.start), VmmAddress(mapping.range.end)});
      if (range.empty() || !mapping.readable || is_device_memory(mapping)) continue;
      const GuestPhysical start = memslot.guest.start + (range.start - memslot.vmm);
      parts.push_back(
          {{start, start + range.size()}, RamSegment(files_, mapping, range, ksm_runs_)});
    }
  }
  return std::make_shared<VmmMemory>(files_->pid, std::move(parts));
}

}  // namespace kvmprof::kvm
