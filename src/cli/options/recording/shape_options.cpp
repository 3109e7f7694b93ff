#include "options/recording/shape_options.h"

#include <linux/perf_event.h>

#include <array>

#include "kvmprof/events/syntax/sample_contents.h"

namespace kvmprof::cli {
namespace {

struct FieldOption {
  std::string_view names;
  uint64_t field;
  std::string_view help;
};

constexpr auto kFieldOptions = std::to_array<FieldOption>({
    {"-W,--weight", PERF_SAMPLE_WEIGHT_STRUCT,
     "record each sample's cost, such as a load's latency"},
    {"--phys-data", PERF_SAMPLE_PHYS_ADDR, "record physical data addresses"},
    {"--data-page-size", PERF_SAMPLE_DATA_PAGE_SIZE, "record the size of the data's page"},
    {"--code-page-size", PERF_SAMPLE_CODE_PAGE_SIZE, "record the size of the code's page"},
    {"--transaction", PERF_SAMPLE_TRANSACTION, "record why memory transactions were aborted"},
    {"--sample-identifier", PERF_SAMPLE_IDENTIFIER,
     "record the event's id even if there is only one"},
});

void add_event_filter(const std::vector<std::string>& lists, std::optional<std::string> text,
                      events::EventShape& shape) {
  if (lists.empty()) fail_usage("must follow the -e whose events it is for");
  if (text && trim(*text).empty()) fail_usage("the filter is empty");
  shape.filters.push_back({.list = lists.size() - 1, .text = std::move(text)});
}

void declare_contents(Options& options, events::EventShape& shape) {
  for (const FieldOption& option : kFieldOptions) {
    options.flag(option.names, option.help, [&shape, field = option.field](bool on) {
      shape.fields = on ? shape.fields | field : shape.fields & ~field;
    });
    options.yield_abbreviations();
  }
  options.value("-I,--intr-regs", "LIST", "record these registers, or all; '?' names them",
                parse_into(shape.interrupt_registers, events::parse_registers),
                Options::Value::Attached);
  options.yield_abbreviations();
  options.value("--user-regs", "LIST", "the same for those that user space had last",
                parse_into(shape.user_registers, events::parse_registers),
                Options::Value::Attached);
  options.yield_abbreviations();
}

events::AuxSettings::Snapshots snapshots_value(std::string_view text) {
  constexpr uint64_t kLargestSnapshot = uint64_t{1} << 30;
  const bool at_exit = consume_prefix(text, "e");
  const std::optional<uint64_t> size =
      text.starts_with("0x") ? parse_number(text) : parse_size(text);
  if (!text.empty() && (!size || *size > kLargestSnapshot))
    fail_usage("expected 'e', a size up to 1G, or both as in e64K, not '{}'", printable(text));
  return {.size = size.value_or(0), .at_exit = at_exit};
}

// Twice the least distance between the places at which decoding can begin.
uint32_t aux_sample_value(std::string_view text) {
  constexpr uint32_t kUsualSample = 4096;
  if (text.empty()) return kUsualSample;
  return static_cast<uint32_t>(integer_value(text, 1, events::AuxSettings::kLargestSample));
}

void declare_aux(Options& options, events::AuxSettings& aux) {
  options.value("-S,--snapshot", "[e]SIZE",
                "keep only the end of a hardware trace, on each SIGUSR2, and with 'e' at the exit",
                parse_into(aux.snapshots, snapshots_value), Options::Value::Attached);
  options.yield_abbreviations();
  options.value("--aux-sample", "BYTES",
                "put the end of a hardware trace into each sample of its group (default: 4096)",
                parse_into(aux.sample_size, aux_sample_value), Options::Value::Attached);
  options.yield_abbreviations();
}

}  // namespace

void declare_narrowing(Options& options, const std::vector<std::string>& lists,
                       events::EventShape& shape) {
  options.value("--filter", "FILTER", "have the kernel filter the events of the -e before it",
                [&](std::string_view text) { add_event_filter(lists, std::string(text), shape); });
  options.repeatable();
  options.yield_abbreviations();
  options.flag("--all-user", "confine all events to user space", shape.only_user);
  options.yield_abbreviations();
  options.flag("--all-kernel", "confine all events to the kernel", shape.only_kernel);
  options.yield_abbreviations();
  options.flag("--group", "put all events into one group", shape.one_group);
  options.yield_abbreviations();
}

void declare_branch_sampling(Options& options, events::EventShape& shape) {
  options.flag("-b,--branch-any", "record the last branches with each sample",
               [&](bool on) { shape.branches = on ? shape.branches | PERF_SAMPLE_BRANCH_ANY : 0; });
  options.yield_abbreviations();
  options.words("-j,--branch-filter", "LIST", "record the last branches of these kinds: {}",
                events::branch_filter_names(), [&](std::string_view text) {
                  shape.branches |= events::parse_branch_filter(text);
                });
  options.repeatable();
  options.yield_abbreviations();
}

void declare_shape(Options& options, events::SamplingSettings& sampling) {
  events::EventShape& shape = sampling.shape;
  declare_narrowing(options, sampling.events, shape);
  options.value(
      "--exclude-perf", {}, "leave kvmprof itself out of the tracepoints of the -e before it",
      [&](std::string_view) { add_event_filter(sampling.events, std::nullopt, shape); },
      Options::Value::None);
  options.yield_abbreviations();
  declare_branch_sampling(options, shape);
  declare_contents(options, shape);
  declare_aux(options, sampling.aux);
  options.flag("-n,--no-samples", "take no samples, only processes and maps",
               [&](bool on) { shape.takes_samples = !on; });
  options.yield_abbreviations();
  options.flag("-s,--stat", "record each new thread's counts when it ends",
               shape.counts_of_threads);
  options.yield_abbreviations();
  options.flag("--running-time", "add the times enabled and running to counts that are read",
               shape.running_times);
  options.yield_abbreviations();
  options.flag("--strict-freq", "fail rather than lower the rate", shape.strict_frequency);
  options.yield_abbreviations();
  options.flag("--no-buffering", "write each sample as soon as it is taken",
               [&](bool on) { shape.unbuffered = on; });
  options.yield_abbreviations();
}

}  // namespace kvmprof::cli
