#include "kvmprof/unwind/cfi/call_frame_info.h"

#include <mutex>
#include <set>
#include <thread>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/base/lazy.h"

#include "cfi/cfi_table.h"
#include "x86/stubs.h"

namespace kvmprof::unwind {
namespace {

// Decoding a rule takes less time than going to sleep and waking up.
std::unique_lock<std::mutex> lock_eagerly(std::mutex& mutex) {
  constexpr int kTries = 64;
  for (int tries = 0; tries < kTries; ++tries) {
    if (std::unique_lock lock(mutex, std::try_to_lock); lock) return lock;
    std::this_thread::yield();
  }
  return std::unique_lock(mutex);
}

}  // namespace

class CallFrameInfo::Implementation {
 public:
  explicit Implementation(ProgramSections program) : program_(std::move(program)) {}

  const ProgramSections& program() const { return program_; }

  const FrameRule* rule_at(FileOffset offset) {
    const std::unique_lock lock = lock_eagerly(mutex_);
    const auto [found, added] = by_offset_.try_emplace(offset.value);
    if (added) {
      if (auto rule = decode(offset)) found->second = &*rules_.insert(*std::move(rule)).first;
    }
    return found->second;
  }

 private:
  // The cheapest source comes first: the last may have to search for a file.
  std::optional<FrameRule> decode(FileOffset offset) const {
    const std::optional<ElfAddress> address = program_.address_of(offset);
    const X86Registers::Abi* const abi = x86_abi_of(program_);
    if (!address || abi == nullptr) return std::nullopt;

    std::optional<FrameRule> rule = eh_frame_.get().rule_at(*address, *abi);
    if (!rule) rule = debug_frame_.get().rule_at(*address, *abi);
    if (!rule) rule = stubs_.get().rule_at(*address, *abi);
    if (!rule) rule = separate_debug_frame_.get().rule_at(*address, *abi);
    return rule;
  }

  ProgramSections program_;
  std::mutex mutex_;
  Lazy<CfiTable> eh_frame_{
      [this] { return CfiTable(program_, program_.section(".eh_frame"), true); }};
  Lazy<CfiTable> debug_frame_{
      [this] { return CfiTable(program_, program_.section(".debug_frame"), false); }};
  Lazy<X86Stubs> stubs_{[this] { return X86Stubs(program_); }};
  Lazy<CfiTable> separate_debug_frame_{
      [this] { return CfiTable(program_, program_.separate_debug_frame(), false); }};
  std::set<FrameRule> rules_;  // a few hundred serve a whole program
  absl::flat_hash_map<uint64_t, const FrameRule*> by_offset_;
};

CallFrameInfo::CallFrameInfo(ProgramSections program)
    : implementation_(std::make_unique<Implementation>(std::move(program))) {}

CallFrameInfo::~CallFrameInfo() = default;

const ProgramSections& CallFrameInfo::program() const { return implementation_->program(); }

const FrameRule* CallFrameInfo::rule_at(FileOffset offset) const {
  return implementation_->rule_at(offset);
}

}  // namespace kvmprof::unwind
