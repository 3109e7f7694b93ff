#include "waits/sleeper_reader.h"

#include <linux/perf_event.h>
#include <unistd.h>

#include <algorithm>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/kvm/discover/vm.h"

#include "waits/x86/user_registers.h"

namespace kvmprof::record {

void SleeperReader::read(int pid, int tid,
                         const std::function<void(const perfdata::Sample&)>& take) {
  const std::string folder = fmt::format("/proc/{}/task/{}/", pid, tid);
  // "running", or else a system call's number and arguments, the stack pointer and the address.
  const std::string call = read_line(folder + "syscall");
  const std::vector<std::string_view> words = split(call, ' ');
  const std::string status = try_read_file(folder + "status").value_or("");
  const std::string_view state = trim(field_of(status, "State"));
  if (words.size() < 3 || state.empty() || state[0] == 'Z' || state[0] == 'X') return;
  const uint64_t sp = parse_hex(words[words.size() - 2]).value_or(0);
  const uint64_t ip = parse_hex(words.back()).value_or(0);

  perfdata::Sample sample;
  sample.pid = pid;
  sample.tid = tid;
  sample.cpu = 0;  // as in perf's samples of this event
  sample.mode = perfdata::CpuMode::Kernel;
  if (cgroups_) sample.cgroup = cgroups_->of_thread(tid).value_or(HostCgroup()).id;
  ByteBuffer chain;
  if (!attr_.has(perfdata::AttrFlag::ExcludeCallchainKernel)) add_kernel_frames(folder, chain);
  sample.ip = ByteReader(chain).at(sizeof(uint64_t)).u64();
  ByteBuffer registers;
  ByteBuffer stack;
  if (ip != 0 && attr_.samples(PERF_SAMPLE_STACK_USER)) stack = copy_stack(pid, folder, sp);
  if (!stack.empty()) {
    registers = encode_user_registers(sp, ip, attr_);
    sample.user_abi = PERF_SAMPLE_REGS_ABI_64;
    sample.user_registers = ByteReader(registers);
    sample.user_stack = stack;
  } else if (ip != 0 && (attr_.samples(PERF_SAMPLE_STACK_USER) ||
                         !attr_.has(perfdata::AttrFlag::ExcludeCallchainUser))) {
    ByteWriter(chain).u64(PERF_CONTEXT_USER);
    ByteWriter(chain).u64(ip);
  }
  sample.callchain = ByteReader(chain);
  take(sample);
}

// Only root may read the stack. Its lines are like "[<0>] kvm_vcpu_block+0x41/0x90 [kvm]".
void SleeperReader::add_kernel_frames(const std::string& folder, ByteBuffer& chain) {
  const std::string text = try_read_file(folder + "stack").value_or("");
  const size_t most = attr_.sample_max_stack > 0 ? attr_.sample_max_stack : SIZE_MAX;
  for (size_t count = 0; std::string_view line : split(text, '\n')) {
    take_word(line);
    const std::optional<uint64_t> address = address_of(take_word(line));
    if (!address || count++ >= most) continue;
    if (chain.empty()) ByteWriter(chain).u64(PERF_CONTEXT_KERNEL);
    ByteWriter(chain).u64(*address);
  }
}

// Several functions may have the name, and their sizes tell them apart.
std::optional<uint64_t> SleeperReader::address_of(std::string_view frame) {
  if (!std::exchange(has_read_symbols_, true)) read_kernel_symbols();
  const auto found = functions_.find(std::hash<std::string_view>()(take_until(frame, '+')));
  const std::optional<uint64_t> offset = parse_hex(take_until(frame, '/'));
  if (found == functions_.end() || !offset) return std::nullopt;
  for (const uint64_t start : found->second) {
    const auto next = std::ranges::upper_bound(starts_, start);
    if (found->second.size() == 1 || (next != starts_.end() && *next - start == parse_hex(frame)))
      return start + *offset;
  }
  return std::nullopt;
}

void SleeperReader::read_kernel_symbols() {
  const std::string text = try_read_file("/proc/kallsyms").value_or("");
  for (std::string_view line : split(text, '\n')) {
    const uint64_t start = parse_hex(take_word(line)).value_or(0);
    take_word(line);
    if (start == 0) continue;
    functions_[std::hash<std::string_view>()(take_word(line))].push_back(start);
    starts_.push_back(start);
  }
  std::ranges::sort(starts_);
}

// The recorder never reads a VMM's memory, since such a read can block.
ByteBuffer SleeperReader::copy_stack(int pid, const std::string& folder, uint64_t sp) {
  if (last_process_.first != pid) last_process_ = {pid, kvm::describe_vm(pid).has_value()};
  const UniqueFd memory = last_process_.second ? UniqueFd() : open_regular_file(folder + "mem");
  if (!memory) return {};
  // What is left of a record's 64 KiB beside the deepest chain and the registers.
  constexpr uint32_t kLargestCopy = 60 << 10;
  ByteBuffer stack(std::min(attr_.sample_stack_user, kLargestCopy));
  // The read is short where the stack ends.
  const ssize_t size = pread(memory.get(), stack.data(), stack.size(), static_cast<off_t>(sp));
  stack.resize(align_down(static_cast<size_t>(std::max<ssize_t>(size, 0)), sizeof(uint64_t)));
  return stack;
}

}  // namespace kvmprof::record
