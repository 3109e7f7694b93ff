#include "kvmprof/guest/kernel/linux_kernel.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include <fmt/core.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

#include "kernel/kallsyms_tables.h"
#include "kernel/kernel_identity.h"
#include "kernel/vmcoreinfo.h"
#include "memory/touched_memory.h"
#include "x86/mmu/kernel_tables.h"

namespace kvmprof::guest {
namespace {

GuestVirtual required_symbol(const Vmcoreinfo& info, std::string_view name) {
  const std::optional<GuestVirtual> address = info.symbol(name);
  if (!address) fail("its VMCOREINFO lacks {}", name);
  return *address;
}

std::vector<GuestSymbol> symbols_by_keys(const TouchedMemory& memory, const KernelMapping& mapping,
                                         const Vmcoreinfo& info) {
  const GuestVirtual table = required_symbol(info, "kallsyms_token_table");
  const GuestVirtual count = required_symbol(info, "kallsyms_num_syms");
  const GuestVirtual array = info.symbol("kallsyms_addresses")
                                 ? required_symbol(info, "kallsyms_addresses")
                                 : required_symbol(info, "kallsyms_offsets");
  const GuestVirtual start(align_down(std::min(count, array).value, kGuestPageSize));
  if (table - start > kKallsymsBeforeTokens || !mapping.holds_for(memory, table)) {
    fail("its kallsyms is not where its VMCOREINFO says");
  }
  const ByteBuffer image =
      memory.copy({mapping.physical_of(start), mapping.physical_of(table) + kKallsymsAfterTokens});

  const std::optional<KallsymsTokens> tokens = KallsymsTokens::read(
      image, table - start, required_symbol(info, "kallsyms_token_index") - start);
  if (!tokens) fail("its kallsyms has no token table");
  KallsymsAddresses addresses{array - start, std::nullopt};
  if (const auto base = info.symbol("kallsyms_relative_base")) addresses.base = *base - start;
  return decode_kallsyms(
      image, start, mapping.word_size(),
      {*tokens, count - start, required_symbol(info, "kallsyms_names") - start, {addresses}});
}

// The mapping's place is the token table.
std::vector<GuestSymbol> symbols_by_shape(const TouchedMemory& memory,
                                          const KernelMapping& mapping) {
  const GuestPhysical table = mapping.physical;
  const GuestPhysical start(
      align_down(table.value - std::min(table.value, kKallsymsBeforeTokens), kGuestPageSize));
  const ByteBuffer image = memory.copy({start, table + kKallsymsAfterTokens});
  const std::optional<KallsymsTokens> tokens = KallsymsTokens::read(image, table - start);
  if (!tokens) fail("its kallsyms has no token table");
  return decode_kallsyms(image, mapping.place - (table - start), mapping.word_size(),
                         KallsymsTables::around(image, *tokens, mapping.word_size()));
}

// A kernel without CONFIG_KALLSYMS_ALL may lack _text, but decoding made sure of the others.
Range<GuestVirtual> text_of(const LinuxKernel& kernel) {
  const GuestVirtual start = kernel.address_of("_stext").value_or(GuestVirtual());
  return {kernel.address_of("_text").value_or(start), kernel.address_of("_etext").value_or(start)};
}

}  // namespace

void append_kallsyms(std::span<const GuestSymbol> symbols, size_t word_size,
                     std::string_view module, bool only_text, std::string& out) {
  const auto is_plain = [](char character) { return character > ' ' && character <= '~'; };
  const auto append_word = [&](std::string_view word) {
    if (std::ranges::all_of(word, is_plain)) {
      out += word;
      return;
    }
    for (const char character : printable(word)) {
      out += character == ' ' ? "\\x20" : std::string_view(&character, 1);
    }
  };
  for (const GuestSymbol& symbol : symbols) {
    if (only_text && std::string_view("tTwW").find(symbol.type) == std::string_view::npos) continue;
    fmt::format_to(std::back_inserter(out), "{:0{}x} {} ", symbol.address.value, 2 * word_size,
                   is_plain(symbol.type) ? symbol.type : '?');
    append_word(symbol.name);
    if (!module.empty()) {
      out += "\t[";
      append_word(module);
      out += ']';
    }
    out += '\n';
  }
}

std::shared_ptr<const LinuxKernel> LinuxKernel::open(std::shared_ptr<const PhysicalMemory> memory,
                                                     const KernelClue& clue) {
  const TouchedMemory touched(*memory);
  std::optional<Vmcoreinfo> info;
  if (clue.kind == KernelClue::Kind::Vmcoreinfo) info.emplace(touched, clue.address);
  const KernelMapping mapping =
      info ? kernel_mapping_from(touched, *info) : kernel_mapping_around(touched, clue.address);
  check_kernel_tables(touched, mapping.tables);

  auto kernel = std::make_shared<LinuxKernel>();
  kernel->memory = std::move(memory);
  kernel->clue = clue;
  kernel->tables = mapping.tables;
  kernel->word_size = mapping.word_size();
  kernel->symbols =
      info ? symbols_by_keys(touched, mapping, *info) : symbols_by_shape(touched, mapping);
  kernel->text = text_of(*kernel);
  if (kernel->text.empty() || !mapping.holds_for(touched, kernel->text.start) ||
      !mapping.holds_for(touched, kernel->text.end - 1)) {
    fail("its page tables do not map its text");
  }
  // A search may have come upon a copy of the pgd first.
  if (const auto top = kernel->address_of(pgd_symbol(kernel->word_size))) {
    kernel->tables.root = mapping.physical_of(*top);
    if (!KernelMapping{kernel->tables, mapping.place, mapping.physical}.holds_for(touched, *top)) {
      fail("its top page table does not map it");
    }
  }

  // The image knows better than a page that an earlier kernel in the same place may have left.
  KernelIdentity identity = KernelIdentity::of(*kernel, touched);
  kernel->release = std::move(identity.release);
  if (info && kernel->release.empty()) kernel->release = printable(info->text("OSRELEASE"));
  kernel->build_id = info && identity.build_id.empty() ? info->build_id() : identity.build_id;
  return kernel;
}

std::optional<GuestVirtual> LinuxKernel::address_of(std::string_view symbol) const {
  const auto found = std::ranges::find(symbols, symbol, &GuestSymbol::name);
  return found == symbols.end() ? std::nullopt : std::optional(found->address);
}

std::optional<uint64_t> LinuxKernel::read_word(GuestVirtual address) const {
  uint64_t word = 0;
  if (!read(address, mutable_bytes_of(word).first(word_size))) return std::nullopt;
  return word;
}

}  // namespace kvmprof::guest
