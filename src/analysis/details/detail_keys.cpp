// The rare sort keys that any table may have.
#include "kvmprof/analysis/details/access_words.h"
#include "kvmprof/resolve/store/dso.h"

#include "details/rare_keys.h"

namespace kvmprof::analysis {
namespace {

// Rows go by a sample's own figure. One that is not local shows the sum of that over the row.
template <bool IsLocal>
uint64_t cost_in(const Cell& cell) {
  return cell.id() * (IsLocal ? 1 : cell.row.leader.self.samples);
}

template <auto Figure, bool IsLocal, size_t Width>
consteval Dimension cost(std::string_view name, std::string_view heading) {
  return {.name = name,
          .heading = heading,
          .value = [](const Cell& cell) { return KeyValue(cost_in<IsLocal>(cell)); },
          .extract = [](const resolve::ResolvedSample& sample, const ProfileSettings&) -> uint64_t {
            return sample.fields.*Figure;
          },
          .falls = true,
          .print = [](const Cell& cell, TextBuffer& out) { out.decimal(cost_in<IsLocal>(cell)); },
          .least_width = width_of<Width>,
          .in_diff = IsLocal ? Dimension::InDiff::Compared : Dimension::InDiff::Refused};
}

void print_transaction(const Cell& cell, TextBuffer& out) {
  constexpr auto kFlags = std::to_array<std::string_view>(
      {"EL ", "TX ", "SYNC ", "ASYNC ", "RETRY ", "CON ", "CAP-WRITE ", "CAP-READ "});
  const uint64_t bits = cell.id();
  for (size_t bit = 0; bit < kFlags.size(); ++bit) {
    if ((bits >> bit & 1) != 0) out.put(kFlags[bit]);
  }
  if (bits != 0 && (bits & (PERF_TXN_SYNC | PERF_TXN_ASYNC)) == 0) out.put("NEITHER ");
  if (const uint64_t code = bits >> PERF_TXN_ABORT_SHIFT) out.print(":{:x}", code);
}

// Aligned right, under its heading.
void print_size(const Cell& cell, uint64_t size, TextBuffer& out) {
  const size_t width = cell.dimension.heading.size();
  size == 0 ? out.right("unknown", width) : out.decimal(size, width);
}

void locate_symbol_size(const SourceCode& code, Location& location) {
  const resolve::Frame& frame = code.frame;
  const uint64_t inside = frame.dso_offset - (frame.role == resolve::FrameRole::Returning ? 1 : 0);
  if (const auto hit = frame.dso ? frame.dso->symbol_at(inside) : std::nullopt)
    location.symbol_size = static_cast<uint32_t>(hit->symbol->end() - hit->symbol->start());
}

constexpr auto kDetailDimensions = std::to_array<Dimension>({
    {.name = "socket",
     .heading = "Socket",
     .value = value_as_number,
     .examine =
         [](const Specimen& it) {
           return SampleKey::id_of(socket_of(it.fields().cpu, it.examiner.store().metadata()));
         },
     .print =
         [](auto& cell, auto& out) {
           out.right(cell.number() < 0 ? "-001" : fmt::format("{:03}", cell.number()), 6);
         }},

    cost<&perfdata::Sample::weight, true, 12>("local_weight", "Local Weight"),
    cost<&perfdata::Sample::weight, false, 12>("weight", "Weight"),

    {.name = "transaction",
     .heading = "Transaction                ",
     .value = value_as_words,
     .extract = [](auto& sample, auto&) { return sample.fields.transaction; },
     .falls = true,
     .print = print_transaction},

    {.name = "trace",
     .heading = "Trace output",
     .examine = [](const Specimen& it) -> uint64_t {
       return it.particulars.trace ? SampleKey::id_of(it.examiner.keep(*it.particulars.trace)) : 0;
     },
     .ranks = {by_kept_text},
     .print = print_kept_text},

    {.name = "symbol_size",
     .heading = "Symbol size",
     .value = [](auto& cell) { return value_unless_zero(cell.location().symbol_size); },
     .unit = "bytes",
     .locate = locate_symbol_size,
     .naming = Naming::Symbols,
     .ranks = {[](auto& cell) { return Rank(cell.location().symbol_size, {}); }},
     .print = [](auto& cell, auto& out) { print_size(cell, cell.location().symbol_size, out); }},

    {.name = "dso_size",
     .heading = "DSO size",
     .value = value_as_nonzero_id,
     .unit = "bytes",
     .examine = [](const Specimen& it) { return it.particulars.mapping_size; },
     .lacks_callers = true,
     .print = [](auto& cell, auto& out) { print_size(cell, cell.id(), out); }},

    {.name = "code_page_size",
     .heading = "Code Page Size",
     .value = value_as_nonzero_id,
     .unit = "bytes",
     .extract = [](auto& sample, auto&) { return sample.fields.code_page_size; },
     .print = [](auto& cell, auto& out) { out.put(describe_page_size(cell.id())); }},

    cost<&perfdata::Sample::instruction_latency, true, 19>("local_ins_lat", "Local INSTR Latency"),
    cost<&perfdata::Sample::instruction_latency, false, 13>("ins_lat", "INSTR Latency"),
    cost<&perfdata::Sample::retire_latency, true, 20>("local_retire_lat", "Local Retire Latency"),
    cost<&perfdata::Sample::retire_latency, false, 14>("retire_lat", "Retire Latency"),
    // POWER has another figure in the same bits.
    cost<&perfdata::Sample::retire_latency, true, 26>("local_p_stage_cyc",
                                                      "Local Pipeline Stage Cycle"),
    cost<&perfdata::Sample::retire_latency, false, 20>("p_stage_cyc", "Pipeline Stage Cycle"),

    {.name = "addr",
     .heading = "Address",
     .value = [](auto& cell) { return KeyValue(AddressValue{cell.id()}); },
     .examine =
         [](const Specimen& it) {
           return it.particulars.branch ? it.particulars.branch->target.address : it.fields().ip;
         },
     .is_per_vm = true,
     .lacks_callers = true,
     .print = [](auto& cell,
                 auto& out) { cell.id() == 0 ? out.put('0') : out.print("{:#x}", cell.id()); },
     .least_width = width_of<18>,
     .in_diff = Dimension::InDiff::Refused},
});

consteval const Dimension& detail_named(std::string_view name) {
  return *std::ranges::find(kDetailDimensions, name, &Dimension::name);
}

}  // namespace

namespace dimensions {
constinit const Dimension& kSocket = detail_named("socket");
constinit const Dimension& kTrace = detail_named("trace");
constinit const Dimension& kDsoSize = detail_named("dso_size");
}  // namespace dimensions

std::span<const Dimension> detail_dimensions() { return kDetailDimensions; }

}  // namespace kvmprof::analysis
