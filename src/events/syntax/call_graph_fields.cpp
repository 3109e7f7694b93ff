#include <linux/perf_event.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/x86/sampled_registers.h"

#include "syntax/event_terms.h"

namespace kvmprof::events {
namespace {

CallGraph parse_frame_pointer_options(std::string_view text) {
  CallGraph graph{.mode = CallGraphMode::FramePointers};
  for (const std::string_view option : split(text, ',')) {
    if (const auto depth = parse_integer<uint16_t>(option)) {
      graph.max_stack = *depth;
    } else if (option == "defer") {
      graph.defer = true;
    } else {
      fail_usage("expected a number of frames or 'defer' after 'fp,', not '{}'", printable(option));
    }
  }
  return graph;
}

CallGraph parse_dwarf_options(std::string_view text) {
  CallGraph graph{.mode = CallGraphMode::Dwarf};
  if (text.empty()) return graph;
  const uint64_t size = parse_number(text).value_or(0);
  if (size == 0 || size > CallGraph::kLargestStackCopy) {
    fail_usage("expected 1 to {} bytes of stack after 'dwarf,', not '{}'",
               CallGraph::kLargestStackCopy, printable(text));
  }
  graph.stack_size = static_cast<uint32_t>(size);
  return graph;
}

CallGraph call_graph_of(const SamplingTerms& terms, CallGraph graph) {
  if (terms.call_graph) {
    graph = parse_call_graph(*terms.call_graph);
  } else if (terms.max_stack && graph.mode == CallGraphMode::None) {
    graph.mode = CallGraphMode::FramePointers;
  }
  graph.max_stack = terms.max_stack.value_or(graph.max_stack);
  graph.stack_size = terms.stack_size.value_or(graph.stack_size);
  return graph;
}

}  // namespace

CallGraph parse_call_graph(std::string_view text) {
  const std::string_view mode = take_until(text, ',');
  if ((mode == "none" || mode == "no") && text.empty()) return {};
  if (mode == "fp") return parse_frame_pointer_options(text);
  if (mode == "dwarf") return parse_dwarf_options(text);
  if (mode != "lbr")
    fail_usage("unknown kind of stack '{}'; use fp, dwarf or lbr", printable(mode));
  if (!text.empty()) fail_usage("nothing may follow 'lbr', since the CPU sets the depth");
  return {.mode = CallGraphMode::LastBranches};
}

void set_call_graph(ChosenEvent& event, const SamplingSettings& settings) {
  const CallGraph graph = call_graph_of(event.terms, settings.call_graph);
  if (graph.mode == CallGraphMode::None) return;
  perfdata::Attr& attr = event.attr;
  attr.sample_type |= PERF_SAMPLE_CALLCHAIN;
  attr.sample_max_stack = graph.max_stack;
  attr.set(perfdata::AttrFlag::ExcludeCallchainKernel, settings.only_user_stacks);
  if (settings.only_kernel_stacks) {
    attr.set(perfdata::AttrFlag::ExcludeCallchainUser);
  } else if (graph.mode == CallGraphMode::Dwarf) {
    attr.set(perfdata::AttrFlag::ExcludeCallchainUser);
    attr.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
    attr.sample_regs_user = kUnwindRegisters;
    attr.sample_stack_user = static_cast<uint32_t>(align_up(graph.stack_size, 8));
  } else if (graph.mode == CallGraphMode::LastBranches) {
    // The CPU keeps a stack of calls for user space only.
    if (attr.has(perfdata::AttrFlag::ExcludeUser)) return;
    attr.sample_type |= PERF_SAMPLE_BRANCH_STACK;
    attr.branch_sample_type = PERF_SAMPLE_BRANCH_USER | PERF_SAMPLE_BRANCH_CALL_STACK |
                              PERF_SAMPLE_BRANCH_NO_FLAGS | PERF_SAMPLE_BRANCH_NO_CYCLES |
                              PERF_SAMPLE_BRANCH_HW_INDEX;
  } else {
    attr.set(perfdata::AttrFlag::DeferCallchain, graph.defer);
  }
}

}  // namespace kvmprof::events
