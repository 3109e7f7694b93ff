#include "kvmprof/resolve/store/dso.h"

#include "kvmprof/perfdata/format/perf_names.h"
#include "kvmprof/resolve/store/binary_sections.h"
#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::resolve {
namespace {

// Whether the whole file could name more than its excerpt, which lists the sections that it lacks.
// One that was made without section headers lists no .rodata.
bool may_have_more_symbols(const symbols::ElfFile& excerpt) {
  return !excerpt.section(".rodata") || excerpt.section(".symtab") ||
         excerpt.section(".gnu_debugdata") || excerpt.section(".gopclntab");
}

}  // namespace

Dso::Dso(Description description, std::function<Contents()> load, CodeSearch search)
    : description_(std::move(description)),
      contents_(std::move(load)),
      kernel_code_([this, search = std::move(search)] {
        if (!search)
          return ksyms::KernelCode{.why_none = "it was made at run time, and no file holds it"};
        return search(contents_.get().symbols);
      }),
      call_frame_info_([this] {
        if (is_generated_in_guest() && contents_.get().generated) {
          return std::make_unique<unwind::CallFrameInfo>(*contents_.get().generated);
        }
        const symbols::Binary* const file = kind() == Kind::File ? binary() : nullptr;
        return file != nullptr ? std::make_unique<unwind::CallFrameInfo>(sections_of(*file))
                               : nullptr;
      }),
      function_bounds_([this] {
        const unwind::ProgramSections program = sections_of(*binary());
        const unwind::SectionCopy frames = program.section(".eh_frame");
        return symbols::FunctionBounds(ByteReader(frames.bytes), frames.address, program.word_size);
      }) {}

Dso::Coverage Dso::coverage() const {
  if (description_.remains) return description_.remains->coverage;
  if (kind() != Kind::File) return symbols() ? Coverage::Full : Coverage::None;
  const symbols::Binary* const file = binary();
  if (!file || !file->program()) return Coverage::None;
  if (file->has_all_symbols()) return Coverage::Full;
  return file->is_excerpt() && may_have_more_symbols(*file->program()) ? Coverage::Excerpt
                                                                       : Coverage::Stripped;
}

std::string_view Dso::stable_name() const {
  if (kind() == Kind::Jit) return perfdata::kJitName;
  const bool in_guest = description_.machine != MachineId::Host;
  if (kind() == Kind::Kernel && in_guest) return perfdata::kGuestKernelName;
  return *description_.short_name;
}

const symbols::SymbolTable* Dso::symbols() const {
  const Contents& contents = contents_.get();
  return contents.binary ? &contents.binary->symbols() : contents.symbols.table.get();
}

std::optional<Dso::Hit> Dso::symbol_at(uint64_t dso_offset) const {
  const symbols::SymbolTable* const table = symbols();
  if (!table) return std::nullopt;
  const auto code = code_at(dso_offset);
  if (!code && binary()) return std::nullopt;
  const uint64_t address = code ? code->address.value : dso_offset - contents_.get().symbols.shift;
  const symbols::Symbol* const symbol = table->find(address);
  if (!symbol) return std::nullopt;
  return Hit{symbol, address - symbol->start()};
}

std::optional<uint64_t> Dso::function_start(uint64_t dso_offset) const {
  const auto code = kind() == Kind::File && binary() ? code_at(dso_offset) : std::nullopt;
  const auto start = code ? function_bounds_.get().start_of(code->address) : std::nullopt;
  if (!start || code->address - *start > dso_offset) return std::nullopt;
  return dso_offset - (code->address - *start);
}

std::optional<Dso::Code> Dso::code_at(uint64_t dso_offset) const {
  const auto& [file, symbols, generated] = contents_.get();
  if (symbols.binary) return Code{symbols.binary.get(), ElfAddress(dso_offset - symbols.shift)};
  const auto address = file ? file->address_of(FileOffset(dso_offset)) : std::nullopt;
  if (!address) return std::nullopt;
  return Code{file.get(), *address};
}

std::optional<Dso::Code> Dso::instructions_at(uint64_t dso_offset) const {
  if (kind() == Kind::File) return has_whole_file() ? code_at(dso_offset) : std::nullopt;
  const ksyms::KernelCode& code = kernel_code_.get();
  if (!code.binary) return std::nullopt;
  return Code{code.binary.get(), ElfAddress(dso_offset - code.shift)};
}

}  // namespace kvmprof::resolve
