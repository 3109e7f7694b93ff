#include "traces/traced_code.h"

#include <array>

#include "kvmprof/base/os/file.h"
#include "kvmprof/resolve/resolve_counters.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::resolve {
namespace {

constexpr size_t kKnownInstructions = 1 << 16;

}  // namespace

TracedCode::TracedCode(const std::string& folder, Diagnostics& diagnostics)
    : diagnostics_(diagnostics), known_(kKnownInstructions) {
  if (!folder.empty())
    kcore_ = symbols::ElfFile::open(open_regular_file(folder + "/kcore_dir/kcore"));
}

const trace::TracedInstruction* TracedCode::at(uint64_t address, trace::CodeWidth width,
                                               TracedContext& view) {
  // The kernel patches its own code, so a copy of its memory goes before any file.
  if (kcore_ && view.mode == perfdata::CpuMode::Kernel) {
    if (const auto* const instruction = find({nullptr, address, width})) return instruction;
  }
  const Mapping*& mapping = view.last_mapping;
  if (mapping == nullptr || !mapping->range.contains(address))
    mapping =
        (perfdata::is_kernel(view.mode) ? view.spaces.kernel : view.spaces.user).find(address);
  const Dso* const dso = mapping ? mapping->dso : nullptr;
  const auto* const instruction =
      dso ? find({dso, mapping->dso_offset_of(address), width}) : nullptr;
  if (instruction == nullptr) note_missing(dso, view);
  return instruction;
}

const trace::TracedInstruction* TracedCode::find(const Place& place) {
  const auto spread = reinterpret_cast<uintptr_t>(place.dso) * 0x9e5;
  Known& known = known_[(place.offset + spread) % kKnownInstructions];
  if (known.place == place && known.instruction.size > 0) return &known.instruction;
  std::array<std::byte, trace::TracedInstruction::kMaxSize> code{};
  const auto found = trace::classify_instruction(Bytes(code).first(read(place, code)), place.width);
  if (!found) return nullptr;
  known = {place, *found};
  return &known.instruction;
}

size_t TracedCode::read(const Place& place, MutableBytes into) const {
  if (place.dso == nullptr) {
    for (const symbols::ElfSegment& segment : kcore_->segments()) {
      const uint64_t distance = place.offset - segment.address.value;
      if (distance >= segment.file_size) continue;
      return kcore_->read(segment.offset + distance,
                          into.first(std::min(into.size(), segment.file_size - distance)));
    }
    return 0;
  }
  // In a module's file the targets of calls are still blank.
  if (place.dso->kind() == Dso::Kind::Module) return 0;
  const std::optional<Dso::Code> code = place.dso->instructions_at(place.offset);
  return code ? code->binary->read_code(code->address, into) : 0;
}

void TracedCode::note_missing(const Dso* dso, const TracedContext& view) {
  if (!noted_.emplace(dso, view.mode).second) return;
  const std::string name = dso ? *dso->description().path : "memory that no map describes";
  if (view.task.vm && !(dso && dso->kind() == Dso::Kind::File)) {
    diagnostics_.count(kTraceLacksGuestCode, view.task.vm->label);
  } else if (view.mode == perfdata::CpuMode::Kernel) {
    diagnostics_.count(kTraceLacksKernelCode);
  } else {
    diagnostics_.count(kTraceLacksCode, name);
  }
}

}  // namespace kvmprof::resolve
