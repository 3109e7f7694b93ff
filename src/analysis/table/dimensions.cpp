// All that there is to know about each common sort key. To add one, add a row to kDimensions.
#include <algorithm>

#include "kvmprof/analysis/samples/mode_labels.h"
#include "kvmprof/analysis/table/histogram.h"
#include "kvmprof/resolve/guest_state.h"
#include "kvmprof/resolve/merge/origins.h"
#include "kvmprof/resolve/store/dso.h"

#include "details/rare_keys.h"
#include "samples/stable_names.h"
#include "table/key_values.h"
#include "table/origin_keys.h"

namespace kvmprof::analysis {
namespace {

using resolve::ResolvedSample;
using InDiff = Dimension::InDiff;

constexpr size_t kAddressDigits = 16;

template <int32_t resolve::Task::* Number>
uint64_t task_number(const ResolvedSample& sample, const ProfileSettings&) {
  return SampleKey::id_of(sample.task.*Number);
}

template <int32_t perfdata::SampleId::* Number>
uint64_t sample_number(const ResolvedSample& sample, const ProfileSettings&) {
  return SampleKey::id_of(sample.fields.*Number);
}

// Equal ids of two hosts are different threads. SampleKey::number() takes the low half.
template <int32_t perfdata::SampleId::* Number>
uint64_t thread_number(const ResolvedSample& sample, const ProfileSettings& settings) {
  const uint64_t host = sample.task.origin ? sample.task.origin->host_number : 0;
  return host << 32 | sample_number<Number>(sample, settings);
}

Rank rank_of(int32_t number) { return {static_cast<uint64_t>(int64_t{number} - INT32_MIN), {}}; }
Rank rank_of(Name name) { return name ? Rank(0, *name) : Rank(1, {}); }

Rank by_number(const Cell& cell) { return rank_of(cell.number()); }
Rank by_vmm_pid(const Cell& cell) { return rank_of(cell.number() < 0 ? 0 : cell.key().vm()->pid); }
Rank by_function_start(const Cell& cell) { return {cell.function().start, {}}; }

Rank by_function_name(const Cell& cell) {
  const std::string_view name = cell.function_name();
  return {name.empty() ? 1 : 0, name};
}

template <Rank (*Criterion)(const Cell&)>
Rank if_no_line(const Cell& cell) {
  return cell.location().position.file ? Rank() : Criterion(cell);
}

std::string_view parent_name(const Cell& cell) {
  if (cell.id() == 0) return {};
  return cell.store.symbolizer().name(static_cast<resolve::FunctionId>(cell.id() - 1));
}

std::string_view side_name(uint64_t id) { return name_of(static_cast<resolve::Side>(id - 1)); }

Rank by_interned_name(const Cell& cell) { return rank_of(std::bit_cast<Name>(cell.id())); }

void print_interned_name(const Cell& cell, std::string_view if_none, TextBuffer& out) {
  const Name name = std::bit_cast<Name>(cell.id());
  out.put(name ? std::string_view(*name) : if_none);
}

void print_if_known(const Cell& cell, TextBuffer& out) {
  cell.number() < 0 ? out.put('-') : out.signed_decimal(cell.number());
}

// perf makes room only for the names that threads end with.
size_t room_for_comm(const Cell& cell, size_t size) {
  return !cell.key().vm() && cell.store.comm_history().was_passing(cell.key().comm()) ? 0 : size;
}

void print_stable_comm(const Cell& cell, TextBuffer& out) {
  out.put(stable_comm(cell.key().comm(), cell.store));
}

KeyValue value_as_comm(const Cell& cell) {
  const Name comm = cell.key().comm();
  return value_of_name(cell.store.comm_history().is_placeholder(comm) ? nullptr : comm);
}

void print_stable_dso(const Cell& cell, TextBuffer& out) {
  const Name dso = cell.location().dso;
  out.put(dso ? stable_dso_name(dso, cell.store) : dso_text(dso));
}

// A vCPU's thread runs all the tasks of its guest in turn, so it goes by the name of none.
void print_thread(const Cell& cell, TextBuffer& out) {
  out.signed_decimal(cell.number(), 7);
  out.put(':');
  cell.key().vm() ? out.print(":{}", cell.number()) : out.put(*cell.key().comm());
}

// An address in the symbol, and perf's letter for where the name came from.
void print_provenance(const Cell& cell, TextBuffer& out) {
  using Kind = resolve::Dso::Kind;
  const resolve::Frame& frame = cell.store.stacks().frames[cell.row.frame];
  const bool is_guest = perfdata::is_guest(frame.mode);
  const auto is = [&](Kind kind) {
    return frame.dso && frame.dso->kind() == kind && !cell.function().symbol.empty();
  };
  char source = '!';
  if (is(Kind::File)) source = 'd';
  if (is(Kind::Jit) || is(Kind::Ksymbol)) source = 'j';
  if (is(Kind::Kernel)) source = is_guest ? 'g' : 'k';
  if (is(Kind::Module)) source = is_guest ? 'G' : 'K';
  out.print("{:<#18x} {} ", frame.dso_offset, source);
}

void print_stable_symbol(const Cell& cell, TextBuffer& out) {
  const resolve::Function& function = cell.function();
  out.put(label_of(function.mode).tag);
  out.put(function.has_label() ? cell.function_name() : "[unknown]");
  if (function.inlined && !function.symbol.empty()) out.put(" (inlined)");
}

void print_symbol(const Cell& cell, TextBuffer& out) {
  if (cell.style.verbose) print_provenance(cell, out);
  const resolve::Function& function = cell.function();
  if (function.has_label()) return print_stable_symbol(cell, out);
  out.put(label_of(function.mode).tag);
  if (function.start != 0) out.put("0x");
  out.hex(function.start, kAddressDigits, '0');
}

// Code without a line goes by its function.
void locate_source_line(const SourceCode& code, Location& location) {
  location.position = code.position;
  if (!code.position.file) location.function = code.function;
}

void print_source_line(const Cell& cell, TextBuffer& out) {
  const auto [file, line_or_offset] = cell.location().position;
  if (file) return out.print("{}:{}", *file, line_or_offset);
  const resolve::Function& function = cell.function();
  if (!function.has_label()) return out.print("{}[{:x}]", dso_text(function.dso), function.start);
  out.print("{}+{}", cell.function_name(), line_or_offset);
}

void print_stable_source_line(const Cell& cell, TextBuffer& out) {
  cell.location().position.file ? print_source_line(cell, out) : out.put("??:0");
}

template <size_t Size>
consteval std::array<Dimension, Size> with_slots(std::array<Dimension, Size> rows) {
  for (size_t slot = 0; Dimension& row : rows) {
    if (!row.locate && slot < SampleKey::kSlots) row.slot = slot++;
  }
  return rows;
}

// A shortened name means the first row that starts so. perf's own come first, and new ones last.
constexpr auto kDimensions = with_slots(std::to_array<Dimension>({
    {.name = "comm",
     .heading = "Command",
     .value = value_as_comm,
     .extract =
         [](auto& sample, auto& settings) {
           return SampleKey::id_of(settings.name_thread ? settings.name_thread(sample)
                                                        : sample.task.comm);
         },
     .names_thread = true,
     .ranks = {[](auto& cell) { return rank_of(cell.key().comm()); }},
     .print = [](auto& cell, auto& out) { out.put(*cell.key().comm()); },
     .room = room_for_comm,
     .listed_in = &FilterSettings::comms,
     .print_stable = print_stable_comm},

    {.name = "pid",  // which in perf is the thread
     .heading = "    Pid:Command",
     .value = value_as_thread,
     .extract = thread_number<&perfdata::SampleId::tid>,
     .shows_comm = true,
     .names_thread = true,
     .ranks = {by_number},
     .print = print_thread,
     .in_diff = InDiff::AsComm},

    {.name = "dso",
     .heading = "Shared Object",
     .value = [](auto& cell) { return value_of_name(cell.location().dso); },
     .locate = [](auto& code, auto& location) { location.dso = code.dso; },
     .ranks = {[](auto& cell) { return rank_of(cell.location().dso); }},
     .print = [](auto& cell, auto& out) { out.put(dso_text(cell.location().dso)); },
     .room = [](auto& cell, size_t size) { return cell.location().dso ? size : kAddressDigits; },
     .listed_in = &FilterSettings::dsos,
     .print_stable = print_stable_dso},

    {.name = "symbol",
     .heading = "Symbol",
     .value = value_as_symbol,
     .locate = [](auto& code, auto& location) { location.function = code.function; },
     .naming = Naming::Symbols,
     .ranks = {by_function_name, by_function_start},
     .print = print_symbol,
     .ragged = true,
     .listed_in = &FilterSettings::symbols,
     .print_stable = print_stable_symbol},

    {.name = "srcline",
     .heading = "Source:Line",
     .value = value_as_source_line,
     .locate = locate_source_line,
     .naming = Naming::Lines,
     .ranks = {[](auto& cell) { return rank_of(cell.location().position.file); },
               if_no_line<by_function_name>, if_no_line<by_function_start>,
               [](auto& cell) { return Rank(cell.location().position.line_or_offset, {}); }},
     .print = print_source_line,
     .print_stable = print_stable_source_line},

    {.name = "srcfile",
     .heading = "Source File",
     .value = [](auto& cell) { return value_of_name(cell.location().file); },
     .locate = [](auto& code, auto& location) { location.file = code.position.file; },
     .naming = Naming::Lines,
     .ranks = {[](auto& cell) { return rank_of(cell.location().file); }},
     .print =
         [](auto& cell, auto& out) {
           if (const Name file = cell.location().file) out.put(*file);
         }},

    {.name = "parent",  // RowAssigner takes the id from the stack: a FunctionId plus one
     .heading = "Parent symbol",
     .naming = Naming::Symbols,
     .ranks = {[](auto& cell) { return Rank(0, parent_name(cell)); }},
     .print = [](auto& cell,
                 auto& out) { out.put(cell.id() == 0 ? "[other]" : parent_name(cell)); }},

    {.name = "cpu",
     .heading = "CPU",
     .value = value_as_number,
     .extract = sample_number<&perfdata::SampleId::cpu>,
     .ranks = {by_number},
     .print =
         [](const Cell& cell, TextBuffer& out) {
           out.print("{}{:03}", cell.number() < 0 ? "-" : "", std::abs(int64_t{cell.number()}));
         }},

    {.name = "time",
     .heading = "Time",
     .value = [](auto& cell) { return KeyValue(cell.id()); },
     .unit = "ns",
     .extract =
         [](auto& sample, auto& settings) {
           return align_down(sample.fields.time, settings.time_quantum);
         },
     .print = [](auto& cell, auto& out) { print_time(cell.id(), cell.style.nanoseconds, out); },
     .least_width = [](auto& style) -> size_t { return style.nanoseconds ? 16 : 12; },
     .in_diff = InDiff::Refused},

    {.name = "tid",
     .heading = "    Tid:Command",
     .value = value_as_thread,
     .extract = thread_number<&perfdata::SampleId::tid>,
     .shows_comm = true,
     .names_thread = true,
     .ranks = {by_number},
     .print = print_thread,
     .in_diff = InDiff::AsComm},

    {.name = "tgid",
     .heading = "   Tgid:Command",
     .value = value_as_thread,
     .extract = thread_number<&perfdata::SampleId::pid>,
     .shows_comm = true,
     .ranks = {by_number},
     .print = print_thread,
     .in_diff = InDiff::AsComm},

    {.name = "vm",
     .heading = "VM",
     .extract = [](auto& sample, auto&) { return SampleKey::id_of(sample.task.vm); },
     .ranks = {[](auto& cell) { return Rank(0, resolve::machine_label(cell.key().vm())); }},
     .print = [](auto& cell, auto& out) { out.put(resolve::machine_label(cell.key().vm())); },
     .print_stable = [](auto& cell, auto& out) { out.put(stable_machine_label(cell.key().vm())); }},

    {.name = "vcpu",
     .heading = "vCPU",
     .value = value_as_number,
     .extract = task_number<&resolve::Task::vcpu>,
     .names_thread = true,
     .ranks = {by_number},
     .print = print_if_known},

    {.name = "guest_pid",
     .heading = "Guest PID",
     .value = value_as_number,
     .extract = task_number<&resolve::Task::guest_pid>,
     .is_per_vm = true,
     .ranks = {by_number, by_vmm_pid},
     .print = print_if_known,
     .in_diff = InDiff::AsComm},

    {.name = "guest_tid",
     .heading = "Guest TID",
     .value = value_as_number,
     .extract = task_number<&resolve::Task::guest_tid>,
     .is_per_vm = true,
     .ranks = {by_number, by_vmm_pid},
     .print = print_if_known,
     .in_diff = InDiff::AsComm},

    {.name = "guest_cgroup",
     .heading = "Guest cgroup",
     .extract = [](auto& sample, auto&) { return SampleKey::id_of(sample.task.guest_cgroup); },
     .level_name = [](uint64_t id) { return std::string_view(*std::bit_cast<Name>(id)); },
     .ranks = {[](auto& cell) { return rank_of(cell.key().guest_cgroup()); }},
     .print =
         [](auto& cell, auto& out) {
           const Name cgroup = cell.key().guest_cgroup();
           out.put(cgroup ? std::string_view(*cgroup) : "-");
         }},

    {.name = "guest_state",
     .heading = "State",
     .extract = [](auto& sample, auto&) -> uint64_t {
       return static_cast<uint8_t>(sample.task.guest_state);
     },
     .level_name = [](uint64_t id) { return resolve::guest_state_name(static_cast<char>(id)); },
     .print = [](auto& cell,
                 auto& out) { out.put(resolve::guest_state_name(static_cast<char>(cell.id()))); }},

    {.name = "owner",
     .heading = "Owner",
     .yields_abbreviations = true,
     .extract = [](auto& sample, auto&) { return SampleKey::id_of(sample.task.owner); },
     .level_name =
         [](uint64_t id) {
           return resolve::machine_label(std::bit_cast<const resolve::RecordedVm*>(id));
         },
     .ranks = {[](auto& cell) { return Rank(0, resolve::machine_label(cell.key().owner())); }},
     .print = [](auto& cell, auto& out) { out.put(resolve::machine_label(cell.key().owner())); },
     .print_stable = [](auto& cell,
                        auto& out) { out.put(stable_machine_label(cell.key().owner())); }},

    {.name = "side",
     .heading = "Side",
     .extract = [](auto& sample, auto&) { return static_cast<uint64_t>(sample.task.side) + 1; },
     .level_name = side_name,
     .print = [](auto& cell, auto& out) { out.put(side_name(cell.id())); }},

    {.name = "cgroup",
     .heading = "Cgroup",
     .extract = [](auto& sample, auto&) { return SampleKey::id_of(sample.task.cgroup); },
     .ranks = {by_interned_name},
     .print = [](auto& cell, auto& out) { print_interned_name(cell, "N/A", out); },
     .ragged = true},

    {.name = "cgroup_id",
     .heading = "cgroup id (dev/inode)",
     .extract = [](auto& sample, auto&) { return SampleKey::id_of(sample.task.cgroup_namespace); },
     .ranks = {by_interned_name},
     .print = [](auto& cell, auto& out) { print_interned_name(cell, "0/0x0", out); },
     .ragged = true},
}));

consteval const Dimension& dimension_named(std::string_view name) {
  return *std::ranges::find(kDimensions, name, &Dimension::name);
}

}  // namespace

void Dimension::print_id(const Cell& cell, TextBuffer& out) { out.decimal(cell.id()); }
Rank Dimension::rank_by_id(const Cell& cell) { return {cell.id(), {}}; }

namespace dimensions {
constinit const Dimension& kComm = dimension_named("comm");
constinit const Dimension& kDso = dimension_named("dso");
constinit const Dimension& kSymbol = dimension_named("symbol");
constinit const Dimension& kSrcline = dimension_named("srcline");
constinit const Dimension& kParent = dimension_named("parent");
constinit const Dimension& kCpu = dimension_named("cpu");
constinit const Dimension& kTime = dimension_named("time");
constinit const Dimension& kTid = dimension_named("tid");
constinit const Dimension& kTgid = dimension_named("tgid");
constinit const Dimension& kVm = dimension_named("vm");
constinit const Dimension& kVcpu = dimension_named("vcpu");
constinit const Dimension& kGuestPid = dimension_named("guest_pid");
constinit const Dimension& kGuestTid = dimension_named("guest_tid");
constinit const Dimension& kOwner = dimension_named("owner");
constinit const Dimension& kSide = dimension_named("side");
constinit const Dimension& kGuestCgroup = dimension_named("guest_cgroup");
constinit const Dimension& kGuestState = dimension_named("guest_state");

std::span<const std::span<const Dimension>> tables() {
  static const std::array kTables = {std::span<const Dimension>(kDimensions), detail_dimensions(),
                                     branch_dimensions(), access_dimensions(), origin_dimensions()};
  return kTables;
}
}  // namespace dimensions

bool needs_single_recording(const Dimension& dimension) {
  const std::array rare = {detail_dimensions(), branch_dimensions(), access_dimensions()};
  return std::ranges::any_of(std::views::join(rare),
                             [&](const Dimension& row) { return &row == &dimension; });
}

}  // namespace kvmprof::analysis
