#pragma once

#include <memory>
#include <string>
#include <vector>

#include <absl/container/flat_hash_set.h>

#include "kvmprof/resolve/machines/address_space.h"
#include "kvmprof/resolve/sample_sink.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/trace/traced_instruction.h"

namespace kvmprof::resolve {

// What a thread sees around one address.
struct TracedContext {
  Task task;
  AddressSpaces spaces;
  perfdata::CpuMode mode = perfdata::CpuMode::Unknown;
  const Mapping* last_mapping = nullptr;  // one of `spaces`
};

// The instructions that traces lead through. A note tells of each file whose code is missing.
class TracedCode {
 public:
  // `folder` is that of a recording which is one, and so may hold a copy of the kernel's memory.
  TracedCode(const std::string& folder, Diagnostics& diagnostics);

  // Null when the code cannot be had. The result lasts until the next call.
  const trace::TracedInstruction* at(uint64_t address, trace::CodeWidth width, TracedContext& view);

 private:
  struct Place {
    const Dso* dso = nullptr;  // none for the kcore
    uint64_t offset = 0;
    trace::CodeWidth width{};

    bool operator==(const Place&) const = default;
  };

  struct Known {
    Place place;
    trace::TracedInstruction instruction;
  };

  const trace::TracedInstruction* find(const Place& place);
  size_t read(const Place& place, MutableBytes into) const;
  void note_missing(const Dso* dso, const TracedContext& view);

  Diagnostics& diagnostics_;
  std::shared_ptr<const symbols::ElfFile> kcore_;
  std::vector<Known> known_;  // direct-mapped
  absl::flat_hash_set<std::pair<const Dso*, perfdata::CpuMode>> noted_;
};

}  // namespace kvmprof::resolve
