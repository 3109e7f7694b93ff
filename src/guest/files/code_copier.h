#pragma once

#include <deque>
#include <map>
#include <mutex>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "kvmprof/guest/tasks/tasks.h"

#include "files/file_part.h"
#include "files/jit_map_reader.h"
#include "files/metered_memory.h"
#include "tasks/sent_maps_cache.h"

namespace kvmprof::guest {

// Takes from a guest's memory what names and unwinds the code of its samples. Tracers only leave
// wishes here, at no cost in reads. Another thread meets them, so no vCPU ever waits for a file.
class CodeCopier {
 public:
  static constexpr uint64_t kMaxReadPerFile = uint64_t{64} << 20;
  static constexpr uint64_t kMaxCopiedPerGuest = uint64_t{256} << 20;
  static constexpr uint64_t kMaxReadPerSecond = uint64_t{32} << 20;
  static constexpr size_t kMaxJitMaps = 4096;

  // Whose code is wished for.
  struct Sampled {
    GuestMm mm;
    uint64_t mm_number = 0;  // the MmListener's
    uint64_t time = 0;
  };

  CodeCopier(const LinuxKernel& kernel, const ProgramLayout& layout, CopyListener& listener,
             Diagnostics& diagnostics);

  // For the names of `code`, and for its instructions around `address`. Any thread may call.
  void wish_for(const Sampled& sample, const NamedVma& code, std::optional<uint64_t> address);
  // For one thread. Gives the time of the oldest wish that is left for a later call.
  std::optional<uint64_t> copy(uint64_t now, uint64_t patience);

 private:
  enum class Subject : uint8_t { Excerpt, FileCode, JitNames, GeneratedCode };
  // With the number of a file or an mm, and a page in it.
  using WishKey = std::tuple<Subject, uint64_t, uint64_t>;

  struct Wish {
    WishKey key;
    GuestMm mm;
    ExecutableVma vma;
    uint64_t time = 0;
  };
  struct CopiedPages {
    bool has_all_unwind_tables = false;
    absl::flat_hash_set<uint64_t> pages;
  };

  void add_wish(const Wish& wish);
  std::optional<uint64_t> oldest_wish() const;
  void give_up(const Wish& wish);
  // Each gives false when a later sample should ask again.
  bool meet(const Wish& wish);
  bool copy_excerpt(uint64_t file, const Wish& wish);
  bool copy_file_code(uint64_t file, uint64_t page, const ExecutableVma& vma);
  void copy_jit_names(uint64_t mm, const Wish& wish);
  void withdraw_jit_names(uint64_t mm, uint64_t time);
  void copy_generated_code(uint64_t mm, uint64_t page, const Wish& wish);

  FilePart read_file(const OpenFile& open, AddressRange offsets);
  FilePart read_vdso(GuestVirtual image, AddressRange offsets);
  void pay_for(uint64_t size);
  bool may_keep(size_t size);

  std::shared_ptr<MeteredMemory> memory_;
  LinuxKernel kernel_;  // with that memory
  const ProgramLayout& layout_;
  CopyListener& listener_;
  Diagnostics& diagnostics_;

  std::mutex mutex_;  // for the next three
  std::deque<Wish> wishes_for_names_;
  std::deque<Wish> wishes_for_code_;
  absl::flat_hash_map<WishKey, uint64_t> not_before_;  // when each may be wished for again

  absl::flat_hash_map<uint64_t, CopiedPages> files_;
  std::map<uint64_t, JitMapReader> jit_maps_;  // by mm
  absl::flat_hash_map<WishKey, size_t> generated_hashes_;
  uint64_t copied_ = 0;
  uint64_t busy_until_ = 0;  // when all that was read will have been paid for
};

}  // namespace kvmprof::guest
