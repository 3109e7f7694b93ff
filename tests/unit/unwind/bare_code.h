#pragma once

#include <elf.h>

#include <algorithm>

#include "kvmprof/unwind/unwinder.h"

namespace kvmprof::unwind {

// A program of x86-64 that has machine code and no sections, mapped where it was linked.
class BareCode final : public CodeMap {
 public:
  static constexpr uint64_t kStart = 0x401000;

  explicit BareCode(Bytes code, bool has_holes = false)
      : code_(code.begin(), code.end()),
        cfi_({.machine = EM_X86_64,
              .word_size = 8,
              .has_holes = has_holes,
              .address_of = [](FileOffset offset) { return ElfAddress(offset.value); },
              .section = [](std::string_view) { return SectionCopy(); },
              .separate_debug_frame = [] { return SectionCopy(); },
              .read_code = [this](ElfAddress at, MutableBytes into) { return read(at, into); }}) {}

  std::optional<CodeRegion> find(uint64_t address) const override {
    const AddressRange range = range_of(kStart, code_.size());
    if (!range.contains(address)) return std::nullopt;
    return CodeRegion{range, FileOffset(kStart), &cfi_};
  }

  const CallFrameInfo& cfi() const { return cfi_; }
  // The code from this offset on is missing.
  void show_only(size_t size) { shown_ = size; }

 private:
  size_t read(ElfAddress address, MutableBytes into) const {
    const Bytes shown = Bytes(code_).first(std::min(shown_, code_.size()));
    const uint64_t offset = address.value - kStart;
    if (offset >= shown.size()) return 0;
    const size_t size = std::min(into.size(), shown.size() - offset);
    std::ranges::copy(shown.subspan(offset, size), into.begin());
    return size;
  }

  ByteBuffer code_;
  size_t shown_ = SIZE_MAX;
  CallFrameInfo cfi_;
};

}  // namespace kvmprof::unwind
