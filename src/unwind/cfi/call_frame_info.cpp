#include "kvmprof/unwind/cfi/call_frame_info.h"

#include <elf.h>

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
  explicit Implementation(const symbols::Binary& binary)
      : binary_(binary),
        eh_frame_([&binary] { return CfiTable::eh_frame(binary.program()); }),
        debug_frame_([&binary] { return CfiTable::debug_frame(binary.program()); }),
        separate_debug_frame_([&binary] { return CfiTable::debug_frame(binary.debug_file()); }) {}

  const symbols::Binary& binary() const { return binary_; }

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
    const symbols::ElfFile* const program = binary_.program();
    const uint16_t machine = (program != nullptr ? program : binary_.debug_file())->machine();
    const std::optional<ElfAddress> address = binary_.address_of(offset);
    if (!address || (machine != EM_X86_64 && machine != EM_386)) return std::nullopt;
    const X86Registers::Abi& abi = machine == EM_386 ? X86Registers::kAbi32 : X86Registers::kAbi64;

    std::optional<FrameRule> rule = eh_frame_.get().rule_at(*address, abi);
    if (!rule) rule = debug_frame_.get().rule_at(*address, abi);
    if (!rule && program != nullptr) rule = x86_stub_rule(*program, *address, abi);
    if (!rule) rule = separate_debug_frame_.get().rule_at(*address, abi);
    return rule;
  }

  const symbols::Binary& binary_;
  std::mutex mutex_;
  Lazy<CfiTable> eh_frame_;
  Lazy<CfiTable> debug_frame_;
  Lazy<CfiTable> separate_debug_frame_;
  std::set<FrameRule> rules_;  // a few hundred serve a whole program
  absl::flat_hash_map<uint64_t, const FrameRule*> by_offset_;
};

CallFrameInfo::CallFrameInfo(const symbols::Binary& binary)
    : implementation_(std::make_unique<Implementation>(binary)) {}

CallFrameInfo::~CallFrameInfo() = default;

const symbols::Binary& CallFrameInfo::binary() const { return implementation_->binary(); }

const FrameRule* CallFrameInfo::rule_at(FileOffset offset) const {
  return implementation_->rule_at(offset);
}

}  // namespace kvmprof::unwind
