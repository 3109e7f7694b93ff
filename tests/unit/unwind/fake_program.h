#pragma once

#include <elf.h>

#include <map>
#include <string_view>

#include "kvmprof/unwind/unwinder.h"

namespace kvmprof::unwind {

// A program that is nothing but some sections, mapped where it was linked.
class FakeProgram final : public CodeMap {
 public:
  using Sections = std::map<std::string_view, SectionCopy>;
  static constexpr AddressRange kText{0x401000, 0x401100};

  explicit FakeProgram(const Sections& sections, size_t word_size = 8,
                       const SectionCopy& separate_debug_frame = {})
      : cfi_({.machine = static_cast<uint16_t>(word_size == 4 ? EM_386 : EM_X86_64),
              .word_size = word_size,
              .address_of = [](FileOffset offset) { return ElfAddress(offset.value); },
              .section =
                  [sections](std::string_view name) {
                    return sections.contains(name) ? sections.at(name) : SectionCopy();
                  },
              .separate_debug_frame = [separate_debug_frame] { return separate_debug_frame; }}) {}

  std::optional<CodeRegion> find(uint64_t address) const override {
    if (!kText.contains(address)) return std::nullopt;
    return CodeRegion{kText, FileOffset(kText.start), &cfi_};
  }

 private:
  CallFrameInfo cfi_;
};

}  // namespace kvmprof::unwind
