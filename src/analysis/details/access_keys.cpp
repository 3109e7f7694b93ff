// The sort keys of `report --mem-mode`.
#include "kvmprof/analysis/details/access_words.h"
#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/symbols/elf/elf_file.h"

#include "details/rare_keys.h"

namespace kvmprof::analysis {
namespace {

constexpr size_t kTaggedAddressWidth = 22;

// Equal words are one row, whichever bits they came from.
template <std::string (*Describe)(uint64_t), size_t Width>
consteval Dimension access_aspect(std::string_view name, std::string_view heading) {
  return {.name = name,
          .heading = heading,
          .value = value_as_words,
          .examine =
              [](const Specimen& it) {
                return SampleKey::id_of(it.examiner.keep(Describe(it.fields().data_source)));
              },
          .ranks = {by_kept_text},
          .print = print_kept_text,
          .least_width = width_of<Width>};
}

uint64_t keep_apart(const Specimen& it, const std::string& shown, std::string_view hidden) {
  return SampleKey::id_of(it.examiner.keep(fmt::format("{}{}{}", shown, '\0', hidden)));
}

std::string_view tag_of(const Specimen& it) { return label_of(it.fields().mode).tag; }

// Zeroed data is not in the file. It starts in the rest of the page where the last segment ends.
std::optional<resolve::Dso::Hit> variable_at(const resolve::Dso& dso, uint64_t dso_offset) {
  constexpr uint64_t kPage = 4096;
  if (const auto hit = dso.symbol_at(dso_offset)) return hit;
  const symbols::ElfFile* const file = dso.binary() ? dso.binary()->program() : nullptr;
  if (!file || file->segments().empty()) return std::nullopt;
  const symbols::ElfSegment& last = file->segments().back();
  const uint64_t end = last.offset.value + last.file_size;
  if (dso_offset < end || dso_offset >= align_up(end, kPage)) return std::nullopt;
  const uint64_t address = last.address.value + (dso_offset - last.offset.value);
  const symbols::Symbol* const symbol = dso.symbols()->find(address);
  if (!symbol) return std::nullopt;
  return resolve::Dso::Hit{symbol, address - symbol->start()};
}

// Data goes by its offset in a variable, or else by `number`.
std::string describe_data(const Specimen& it, std::string_view tag, const resolve::Frame& data,
                          uint64_t number) {
  const auto hit = data.dso ? variable_at(*data.dso, data.dso_offset) : std::nullopt;
  if (!hit) return describe_address(tag, "", {}, number);
  const std::string name = it.examiner.store().symbolizer().shown_name(
      hit->symbol->name(), perfdata::is_kernel(data.mode));
  return describe_address(tag, name, hit->offset, number);
}

resolve::Frame data_of(const Specimen& it) {
  if (!it.particulars.data) return {.dso_offset = it.fields().address};
  return it.examiner.store().stacks().frames[*it.particulars.data];
}

uint64_t examine_data_address(const Specimen& it) {
  return SampleKey::id_of(
      it.examiner.keep(describe_data(it, tag_of(it), data_of(it), it.fields().address)));
}

uint64_t examine_code_address(const Specimen& it) {
  resolve::Symbolizer& symbolizer = it.examiner.store().symbolizer();
  const std::string_view name = symbolizer.name(symbolizer.site(it.sample.frame).function);
  return keep_apart(it, describe_address(tag_of(it), name, {}, it.fields().ip),
                    fmt::format("{:016x}", it.fields().ip));
}

// A file's line is the same for all who map it. Other memory of a program is its process's own.
uint64_t examine_cache_line(const Specimen& it) {
  constexpr uint64_t kLineSize = 64;
  resolve::Frame line = data_of(it);
  line.dso_offset = align_down(line.dso_offset, kLineSize);
  const bool is_shared = perfdata::is_kernel(it.fields().mode) ||
                         (line.dso && line.dso->kind() == resolve::Dso::Kind::File);
  return keep_apart(
      it, describe_data(it, line.dso ? tag_of(it) : "[X] ", line, line.dso_offset),
      fmt::format("{} {} {} {}", line.dso ? *line.dso->description().path : "",
                  resolve::machine_label(it.sample.task.vm), is_shared ? 0 : it.fields().pid,
                  is_shared ? 0 : it.sample.task.guest_pid));
}

consteval Dimension access_address(std::string_view name, std::string_view heading,
                                   uint64_t (*examine)(const Specimen&)) {
  return {.name = name,
          .heading = heading,
          .value = value_as_place,
          .examine = examine,
          .is_per_vm = true,
          .ranks = {by_kept_text},
          .print = print_kept_text,
          .least_width = width_of<kTaggedAddressWidth>};
}

constexpr auto kAccessDimensions = only_for(
    Counted::Accesses,
    std::to_array<Dimension>({
        access_address("symbol_daddr", "Data Symbol", examine_data_address),
        access_address("symbol_iaddr", "Code Symbol", examine_code_address),
        other_dso({.name = "dso_daddr",
                   .heading = "Data Object",
                   .examine = [](const Specimen& it) -> uint64_t {
                     const auto data = it.particulars.data;
                     return data ? SampleKey::id_of(it.examiner.locate(*data, dimensions::kDso))
                                 : 0;
                   }}),
        access_aspect<describe_lock, 6>("locked", "Locked"),
        access_aspect<describe_tlb, 22>("tlb", "TLB access"),
        access_aspect<describe_level, 24>("mem", "Memory access"),
        access_aspect<describe_snoop, 12>("snoop", "Snoop"),
        access_address("dcacheline", "Data Cacheline", examine_cache_line),
        access_address("phys_daddr", "Data Physical Address",
                       [](const Specimen& it) {
                         return SampleKey::id_of(it.examiner.keep(
                             describe_address(tag_of(it), "", {}, it.fields().physical_address)));
                       }),

        {.name = "data_page_size",
         .heading = "Data Page Size",
         .value = value_as_nonzero_id,
         .unit = "bytes",
         .extract = [](auto& sample, auto&) { return sample.fields.data_page_size; },
         .print = [](auto& cell, auto& out) { out.put(describe_page_size(cell.id())); },
         .least_width = width_of<kTaggedAddressWidth>},

        access_aspect<describe_blocking, 10>("blocked", "Blocked"),
    }));

}  // namespace

std::span<const Dimension> access_dimensions() { return kAccessDimensions; }

}  // namespace kvmprof::analysis
