// The columns of a table. Dimensions tell rows apart, and metrics measure them. Each is one row of
// a table, from which all that commands do with it follows: in dimensions.cpp, in sort_keys.cpp, or
// for the rare dimensions in src/analysis/details.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/analysis/table/key_value.h"
#include "kvmprof/base/text_buffer.h"
#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::analysis {

struct Cell;
struct FilterSettings;
struct ProfileSettings;
struct Share;
struct Location;
struct SourceCode;
struct Specimen;

struct CellStyle {
  bool nanoseconds = false;
  bool verbose = false;
};

// Where a row stands by one criterion; the lower comes first.
using Rank = std::pair<uint64_t, std::string_view>;

// What must be read about a frame. Each includes those before it.
enum class Naming : uint8_t { None, Symbols, Lines };

// What a table counts: samples by their period, each of their branches once, or samples by their
// weight.
enum class Counted : uint8_t { Samples, Branches, Accesses };

// A dimension is one of a sample, with `extract` or `examine`, or one of code, with `locate`. A
// sample's needs only a name, a heading and `extract`: by default its id is shown and ordered as a
// number.
struct Dimension {
  enum class InDiff : uint8_t {
    Compared,
    AsComm,  // an id holds for one run only, so a thread goes by its command
    Refused,
  };
  static constexpr size_t kNoSlot = SIZE_MAX;
  using Print = void (*)(const Cell&, TextBuffer&);

  static void print_id(const Cell& cell, TextBuffer& out);
  static Rank rank_by_id(const Cell& cell);
  // What `print` shows, and nothing for the id zero.
  static KeyValue value_as_text(const Cell& cell);

  // For a dimension with `extract`.
  uint64_t id_of(const resolve::ResolvedSample& sample, const ProfileSettings& settings) const {
    const uint64_t id = extract(sample, settings);
    return label_key.empty() ? id : value_of_label(id);
  }
  uint64_t value_of_label(uint64_t labels) const;

  std::string_view name;
  std::string_view heading;
  KeyValue (*value)(const Cell&) = value_as_text;  // for --json, where a type can never change
  std::string_view unit;                           // of a number; in JSON it follows the name
  std::string_view label_key;         // in "label:KEY", which takes one of the extracted labels
  bool yields_abbreviations = false;  // to the metrics, which had them first

  // The sample's id in this dimension. Runs for each sample.
  uint64_t (*extract)(const resolve::ResolvedSample&, const ProfileSettings&) = nullptr;
  // In the place of `extract`, for an id that takes names or the sample's particulars.
  uint64_t (*examine)(const Specimen&) = nullptr;
  // Fills in the dimension's part of a location. Runs once for each distinct frame.
  // Under UBSan, GCC cannot compare a function's address with null at compile time.
  std::optional<void (*)(const SourceCode&, Location&)> locate;
  Naming naming = Naming::None;
  bool is_per_vm = false;      // equal ids, other than zero, are different things in different VMs
  bool shows_comm = false;     // so a profile must keep the comm too
  bool names_thread = false;   // a row's thread can be zoomed into
  bool lacks_callers = false;  // it is of the sample's code and unknown for callers, so no Children
  Counted counted = Counted::Samples;  // otherwise it makes a table count that

  // For a sample's dimension that can be a level of its stack: the printable name of an id other
  // than zero. It lasts as long as the store.
  std::string_view (*level_name)(uint64_t id) = nullptr;

  // Each criterion decides among the rows that those before it left tied.
  std::array<Rank (*)(const Cell&), 4> ranks = {rank_by_id};
  bool falls = false;  // the higher rank comes first

  Print print = print_id;
  // The room that a cell asks for, when not the size of its text; a longer text is cut.
  size_t (*room)(const Cell&, size_t text_size) = nullptr;
  // The column's least width, when not that of its heading.
  size_t (*least_width)(const CellStyle&) = nullptr;
  bool ragged = false;  // as the last column, it is not padded
  // The list that filters by this dimension. With one value there, the column is left out.
  std::vector<std::string> FilterSettings::* listed_in = nullptr;

  InDiff in_diff = InDiff::Compared;
  // The name that matches across recordings, when `print` shows addresses or pids.
  Print print_stable = nullptr;

  size_t slot = kNoSlot;  // in a SampleKey; the first dimensions without `locate` get one
};

struct Metric {
  std::string_view name;
  std::string_view heading;
  uint64_t (*of)(const Share&) = nullptr;
  bool is_count = false;  // otherwise a period, which is shown as a share of the total
};

// The rows that other code mentions. A new row need not be listed here.
// NOLINTBEGIN(readability-identifier-naming): clang-tidy takes no reference for a constant
namespace dimensions {
extern const Dimension &kComm, &kDso, &kSymbol, &kSrcline, &kParent, &kCpu, &kTime, &kTid, &kTgid,
    &kVm, &kVcpu, &kGuestPid, &kGuestTid, &kGuestCgroup, &kGuestState, &kOwner, &kSocket, &kTrace,
    &kDsoSize, &kSide, &kHost, &kLabel;
std::span<const std::span<const Dimension>> tables();
inline auto all() { return std::views::join(tables()); }
}  // namespace dimensions

namespace metrics {
extern const Metric &kOverhead, &kChildren, &kKernel, &kUser, &kGuestKernel, &kGuestUser, &kSamples,
    &kPeriod;
}  // namespace metrics
// NOLINTEND(readability-identifier-naming)

// A dimension or a metric.
struct SortKey {
  SortKey(const Dimension& row) : dimension(&row) {}
  SortKey(const Metric& row) : metric(&row) {}

  bool operator==(const SortKey&) const = default;
  bool is_metric() const { return metric != nullptr; }

  const Dimension* dimension = nullptr;
  const Metric* metric = nullptr;
};

using SortKeys = std::vector<SortKey>;

// Whether it takes more of a sample or a file than is left when recordings are merged.
bool needs_single_recording(const Dimension& dimension);

bool has(const SortKeys& keys, SortKey key);
// Appends those that are not there yet.
void add_keys(SortKeys& keys, const SortKeys& more);

// For help and completion: what --sort and --fields take, and what `diff` compares by.
std::vector<std::string_view> sort_key_names();
std::vector<std::string_view> diff_key_names();

// A comma-separated list of names, or of their starts. After a '+' it adds to `defaults`.
// Throws UsageError with the valid choices.
SortKeys parse_sort_keys(std::string_view text, const SortKeys& defaults);
SortKeys parse_diff_keys(std::string_view text, const SortKeys& defaults);

}  // namespace kvmprof::analysis
