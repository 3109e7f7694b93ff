#pragma once

#include <algorithm>
#include <vector>

#include "kvmprof/guest/waits/waiting_tasks.h"
#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/probe/protocol/probe_settings.h"

#include "vcpu_capture.h"

namespace kvmprof::probe::child {

// Turns what was captured of one vCPU, or seen of tasks, into records. Reads no guest memory, and
// counts nothing.
class GuestSampleEncoder {
 public:
  GuestSampleEncoder(const ProbeSampling& sampling, int vmm, int vcpu_tid)
      : sampling_(sampling), vmm_(vmm), vcpu_tid_(vcpu_tid) {}

  // What the user allows, and a record of 64 KiB has room for.
  size_t max_frames() const {
    const bool has_more = sampling_.attr.samples(PERF_SAMPLE_BRANCH_STACK | PERF_SAMPLE_REGS_INTR);
    return std::min<size_t>(sampling_.max_frames, has_more ? 7000 : 8000);
  }

  // One of the snapshot's samples, with the guest's `stack` in place of the host's, and preceded by
  // its task, so that both are sent or neither. The bytes last until the next call.
  Bytes encode(perfdata::Sample sample, const VcpuSnapshot& snapshot,
               const guest::GuestStack* stack = nullptr, uint64_t mm = 0,
               std::string_view cgroup = {}) {
    using perfdata::CpuMode;
    records_.clear();
    // The host kernel's own word on the mode is often wrong.
    if (snapshot.shows(sample)) {
      sample.mode = snapshot.registers->in_kernel() ? CpuMode::GuestKernel : CpuMode::GuestUser;
    }
    if (stack && stack->task) append_task(*stack->task, sample.time, mm, cgroup);
    if (stack && sampling_.takes_stacks()) replace_stack(*stack, sample);
    sample.id = sample.stream_id = sampling_.id;
    encode_sample(sample, sampling_.attr, records_);
    return records_;
  }

  // The same for a task that was seen without a sample of the kernel's.
  Bytes encode(const guest::TaskSample& seen, uint64_t time) {
    const guest::GuestStack& stack = seen.stack;
    const auto [pid, tid, comm, turn] = stack.task.value_or(guest::CurrentTask());
    records_.clear();
    encode_extension(
        perfdata::GuestTask{vmm_, vcpu_tid_, pid, tid, comm, seen.mm, std::string(seen.cgroup),
                            seen.state, seen.switches, seen.goes_on},
        time, records_);
    perfdata::Sample sample{{vmm_, vcpu_tid_, time, sampling_.id, sampling_.id}};
    const bool is_in_user = stack.kernel.empty() && stack.user_registers;
    sample.mode = is_in_user ? perfdata::CpuMode::GuestUser : perfdata::CpuMode::GuestKernel;
    if (!stack.kernel.empty()) sample.ip = stack.kernel.front();
    if (is_in_user) sample.ip = stack.user_registers->ip();
    sample.period = seen.waited;
    replace_stack(stack, sample);
    encode_sample(sample, sampling_.attr, records_);
    return records_;
  }

  // For a hold without a sample of the guest.
  Bytes encode(const guest::CurrentTask& task, uint64_t time) {
    records_.clear();
    append_task(task, time, 0, {});
    return records_;
  }

 private:
  void append_task(const guest::CurrentTask& task, uint64_t time, uint64_t mm,
                   std::string_view cgroup) {
    encode_extension(perfdata::GuestTask{.machine = vmm_,
                                         .vcpu_tid = vcpu_tid_,
                                         .pid = task.pid,
                                         .tid = task.tid,
                                         .comm = task.comm,
                                         .mm = mm,
                                         .cgroup = std::string(cgroup),
                                         .turn = task.turn},
                     time, records_);
  }

  void replace_stack(const guest::GuestStack& stack, perfdata::Sample& sample) {
    const perfdata::Attr& attr = sampling_.attr;
    chain_.clear();
    if (!attr.has(perfdata::AttrFlag::ExcludeCallchainKernel)) {
      append_frames(PERF_CONTEXT_KERNEL, stack.kernel, sample.ip);
    }
    // With copies of user stacks the flag is set for another reason.
    if (!attr.has(perfdata::AttrFlag::ExcludeCallchainUser) || attr.sample_stack_user > 0) {
      append_frames(PERF_CONTEXT_USER, stack.user,
                    stack.kernel.empty() ? std::optional(sample.ip) : std::nullopt);
    }
    const Bytes chain = std::as_bytes(std::span(chain_));
    sample.callchain = ByteReader(chain);
    // The calls that the CPU kept are the VMM's, and a reader would take them for the guest's.
    if ((attr.branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK) != 0) sample.branch_stack = {};
    sample.user_abi = 0;
    sample.user_stack = {};
    if (!stack.user_copy || !stack.user_registers) return;

    // What a record has left for the parts whose size varies, whatever other fields it has.
    constexpr size_t kRoomForStack = 65'024;
    registers_.clear();
    sample.user_abi = stack.user_registers->to_sample(attr.sample_regs_user, registers_);
    sample.user_registers = ByteReader(registers_);
    const size_t room = kRoomForStack - chain.size() - sample.branch_stack.remaining() -
                        sample.interrupt_registers.remaining();
    sample.user_stack = stack.user_copy->first(std::min(stack.user_copy->size(), room));
  }

  // The sample's `ip` replaces the innermost frame, which may be one emulated instruction further.
  // The frames end at one that forges a marker: perf drops a chain with the markers for guests.
  void append_frames(uint64_t marker, std::span<const uint64_t> frames,
                     std::optional<uint64_t> ip) {
    if (frames.empty()) return;
    chain_.push_back(marker);
    const auto first = chain_.insert(chain_.end(), frames.begin(), frames.end());
    *first = ip.value_or(*first);
    const auto is_forged = [](uint64_t frame) { return frame >= PERF_CONTEXT_MAX; };
    chain_.erase(std::find_if(first, chain_.end(), is_forged), chain_.end());
  }

  const ProbeSampling& sampling_;
  int vmm_;
  int vcpu_tid_;
  std::vector<uint64_t> chain_;
  ByteBuffer registers_;
  ByteBuffer records_;
};

}  // namespace kvmprof::probe::child
