#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>

#include "kvmprof/analysis/exits/exit_profile.h"

namespace kvmprof::analysis {

// The exits of several recordings, added up by name. It keeps nothing of them alive, and grows only
// with its rows, VMs and takers. A VM is its name and its uuid, or with neither its pid on one
// host. A pid is zero where the recordings differ in it or in their hosts.
class MergedExits {
 public:
  // `common_host` is that of all recordings, or else empty.
  MergedExits(ExitSettings settings, std::string common_host)
      : settings_(std::move(settings)), common_host_(std::move(common_host)) {}

  // The profile must be settled, and have the same settings.
  void add(const ExitProfile& profile, const resolve::SymbolStore& store);

  // What some recordings do not know counts as unknown, but for takers: those are of the others.
  ExitFigures figures() const;
  bool has_vms() const { return !vms_.empty(); }
  void note_shortcomings(Diagnostics& diagnostics) const;

 private:
  // A pid, for as long as it is the same on one host.
  struct SharedPid {
    void add(const std::string& other_host, int32_t other_pid) {
      if (host != other_host || pid != other_pid) pid = 0;
    }

    std::string host;
    int32_t pid = 0;
  };
  struct TakenTime {
    SharedPid taker;
    uint64_t time = 0;
  };
  struct VmSums {
    resolve::RecordedVm vm;
    SharedPid vmm;
    std::map<int32_t, VcpuTimes> vcpus;
    uint64_t time_with_takers = 0;
    std::map<std::pair<TakerKind, std::string>, TakenTime> takers;
    std::map<std::string, QuotaUse> quotas;  // by cgroup
  };
  using VmKey = std::tuple<std::string, std::string, std::string, int32_t>;

  VmSums& sums_of(const resolve::RecordedVm& vm, const std::string& host);
  ExitGroup import(ExitGroup group, const std::string& host);
  void add_vcpu(const VcpuTimes& times, const std::string& host);
  void add_steal(const VmSteal& steal, const std::string& host);
  static VmSteal steal_of(const VmSums& sums);

  ExitSettings settings_;
  std::string common_host_;
  ExitRows rows_;
  NamePool names_;
  resolve::Origins origins_;
  std::map<std::string, ExitReason> reasons_;  // by name, since Intel and AMD share numbers
  std::map<VmKey, VmSums> vms_;
  std::vector<bool> were_found_ = std::vector<bool>(settings_.filter.vms.size());  // by selector
  uint64_t dropped_ = 0;
  uint64_t unfinished_ = 0;
  // Of the recordings in which a vCPU ran: how many there are, and how many of them know.
  size_t recordings_ = 0;
  size_t with_waiting_ = 0;
  size_t with_takers_ = 0;
  size_t with_vmm_time_ = 0;
};

}  // namespace kvmprof::analysis
