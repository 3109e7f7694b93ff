#include "kvmprof/analysis/annotate/listing.h"

#include <algorithm>

#include <fmt/core.h>

#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::analysis {
namespace {

// A label reaches to the next symbol, however far that is.
constexpr uint64_t kMaxListedBytes = uint64_t{4} << 20;

std::string why_no_instructions(const resolve::Dso& dso) {
  if (dso.kind() != resolve::Dso::Kind::File) return dso.kernel_code().why_none;
  if (dso.has_whole_file()) return "that part of the file is not loaded as code";
  const std::string_view lack = !dso.binary()                ? "the file was not found"
                                : dso.binary()->is_excerpt() ? "the recording has only its symbols"
                                                             : "only its debug file was found";
  const resolve::Dso::Description& file = dso.description();
  switch (file.sought) {
    case resolve::Dso::Sought::InVain:
      return fmt::format("{}, and the recording has nothing to check a file by", lack);
    case resolve::Dso::Sought::AlsoInRoots:
      return fmt::format("{}; add a folder with the recorded build as a further --guestroot", lack);
    case resolve::Dso::Sought::OnHost:
      break;
  }
  return fmt::format("{}; give the recorded one with {}", lack,
                     file.in_guest_program ? "--guestroot" : "--symfs");
}

}  // namespace

Listing list_code(const resolve::Dso& dso, AddressRange dso_offsets, symbols::AssemblySyntax syntax,
                  const resolve::Symbolizer& symbolizer) {
  const auto code = dso.instructions_at(dso_offsets.start);
  if (!code) return {.why_none = why_no_instructions(dso)};
  const symbols::ElfFile& file = *code->binary->program();
  if (!symbols::can_disassemble(file)) {
    return {.why_none = "it is of another architecture; only x86-64 and i386 are disassembled"};
  }

  const auto symbol_at = [&](ElfAddress target) -> std::optional<resolve::Dso::Hit> {
    if (dso.kind() != resolve::Dso::Kind::File)
      return dso.symbol_at(dso_offsets.start + (target - code->address));
    const symbols::Symbol* const symbol = dso.symbols()->find(target.value);
    if (!symbol) return std::nullopt;
    return resolve::Dso::Hit{symbol, target.value - symbol->start()};
  };
  const auto name_target = [&](ElfAddress target) -> std::string {
    const auto hit = symbol_at(target);
    if (!hit) return {};
    const std::string name =
        symbolizer.shown_name(hit->symbol->name(), dso.kind() != resolve::Dso::Kind::File);
    return hit->offset == 0 ? name : fmt::format("{}+{:#x}", name, hit->offset);
  };

  const ElfAddress end = code->address + std::min(dso_offsets.size(), kMaxListedBytes);
  Listing listing{code->binary,
                  symbols::disassemble(file, {code->address, end}, syntax, name_target)};
  if (listing.instructions.empty()) listing.why_none = "its file has no code at that address";
  return listing;
}

Listing list_instruction(const resolve::Frame& frame, const resolve::Symbolizer& symbolizer) {
  if (!frame.dso) return {};
  const auto hit = frame.dso->kind() == resolve::Dso::Kind::File
                       ? std::nullopt
                       : frame.dso->symbol_at(frame.dso_offset);
  const uint64_t offset = hit ? hit->offset : 0;
  Listing listing = list_code(*frame.dso, range_of(frame.dso_offset - offset, offset + 1),
                              symbols::AssemblySyntax::Att, symbolizer);
  std::vector<symbols::Instruction>& instructions = listing.instructions;
  if (instructions.empty()) return listing;
  const ElfAddress wanted = instructions.front().address + offset;
  std::erase_if(instructions,
                [&](const symbols::Instruction& each) { return each.address != wanted; });
  return listing;
}

}  // namespace kvmprof::analysis
