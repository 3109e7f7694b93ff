#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kvmprof/analysis/exits/durations.h"
#include "kvmprof/analysis/exits/exit_clock.h"
#include "kvmprof/analysis/x86/kvm_events.h"
#include "kvmprof/resolve/merge/origins.h"
#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::analysis {

enum class ExitKey : uint8_t {
  Reason,
  Vm,
  Vcpu,
  Port,
  Address,
  Msr,
  Symbol,
  Device,
  Comm,
  Host,
  Labels,
  OneLabel
};
enum class ExitOrder : uint8_t { Count, Total, Shortest, Mean, Longest };

// The key that shows the events of a kind: an exit's reason, or the port, address or MSR of an
// access.
ExitKey key_for(KvmEventKind kind);

// One exit, or one access during an exit.
struct GuestExit {
  const resolve::RecordedVm* vm = nullptr;
  int32_t vcpu = -1;
  const ExitReason* reason = nullptr;  // none when only the access was recorded
  resolve::FrameId frame{};            // these two go with the reason
  uint64_t address = 0;
  std::optional<GuestAccess> access;
  Name device = nullptr;  // of the access
  Name comm = nullptr;    // of the guest's task, where that is certain
};

// What the keys leave out has its default.
struct ExitGroup {
  const resolve::RecordedVm* vm = nullptr;
  const ExitReason* reason = nullptr;
  Name function = nullptr;  // or else the address
  bool is_named = false;
  std::optional<GuestAccess> access;
  int32_t vcpu = -1;
  Name device = nullptr;
  Name comm = nullptr;
  const resolve::Origin* origin = nullptr;  // never none in a row; has only what the keys ask for

  Name label(std::string_view key) const {
    return origin->labels ? origin->labels->value_of(key) : nullptr;
  }
  bool operator==(const ExitGroup&) const = default;
  uint64_t hash() const {
    return hash_of(vm, reason, function, access ? access->address : 0, vcpu, device, comm, origin);
  }
};

struct ExitRow {
  // Without the events that tell them, the other two are part of this.
  uint64_t in_kvm() const { return times.total() - in_vmm - stolen; }

  ExitGroup group;
  Durations times;
  uint64_t in_vmm = 0;
  uint64_t stolen = 0;
};

// The rows of one recording's exits, or of several.
class ExitRows {
 public:
  void add(const ExitGroup& group, const ExitTime& time);
  // Adds the figures of a row from elsewhere.
  void add(const ExitGroup& group, const ExitRow& other);

  // In the order of their first exits.
  std::span<const ExitRow> all() const { return rows_; }
  // The largest first, and equal ones as perf has them. The rows last until the next add().
  std::vector<const ExitRow*> rows(ExitOrder order, size_t most = SIZE_MAX) const;
  uint64_t count() const { return count_; }
  uint64_t total() const { return total_; }

 private:
  ExitRow& row_of(const ExitGroup& group);

  Interner<ExitGroup, size_t> groups_;
  std::vector<ExitRow> rows_;  // by group
  uint64_t count_ = 0;
  uint64_t total_ = 0;
};

// Groups exits by their keys.
class ExitTable : public ExitRows {
 public:
  // `label_keys` are those that ExitKey::OneLabel stands for.
  ExitTable(const std::vector<ExitKey>& keys, const std::vector<std::string>& label_keys,
            resolve::SymbolStore& store);

  bool has(ExitKey key) const { return (keys_ >> index_of(key) & 1) != 0; }
  void add(const GuestExit& exit, const ExitTime& time);

  uint64_t without_comm() const { return without_comm_; }
  void note_unnamed_exits(Diagnostics& diagnostics) const;

 private:
  struct NamedSite {
    Name function = nullptr;
    bool is_named = false;
    bool in_kernel = false;
  };

  const NamedSite& site_of(const GuestExit& exit);

  resolve::SymbolStore& store_;
  uint32_t keys_ = 0;
  resolve::Origins origins_;
  const resolve::Origin* origin_;
  NamePool names_;
  std::vector<NamedSite> sites_;     // by frame
  uint64_t unnamed_in_kernels_ = 0;  // that have no symbols
  uint64_t outside_symbols_ = 0;
  uint64_t unnamed_elsewhere_ = 0;
  uint64_t without_comm_ = 0;
};

}  // namespace kvmprof::analysis
