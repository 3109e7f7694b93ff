#pragma once

#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/output/script/script_printer.h"
#include "kvmprof/resolve/trace_detail.h"

#include "script/frame_text.h"

namespace kvmprof::output {

// The parts of `script`'s lines that only a hardware trace has.
class TraceText {
 public:
  TraceText(const ScriptSettings& settings, resolve::SymbolStore& store, TextBuffer& out)
      : settings_(settings), store_(store), out_(out) {}

  // Whether --graph-function lets the sample through. It must see them all, in order.
  bool is_in_graph(const resolve::ResolvedSample& sample);

  // These two take any sample.
  void put_flags(const resolve::ResolvedSample& sample);
  void put_instruction(const resolve::ResolvedSample& sample, Fields fields, FrameText& frames);
  // All of a branch's line after its flags.
  void put_branch(const resolve::ResolvedSample& sample, Fields fields, FrameText& frames);
  void put_payload(const resolve::TraceDetail& detail);
  void put_speed(const resolve::TraceDetail& detail);
  void put_error(const resolve::TraceError& error);

 private:
  // The function that a call enters, or that a return leaves.
  struct Callee {
    std::string_view name;
    uint64_t address = 0;
  };

  Callee callee_of(const resolve::ResolvedSample& sample);
  void put_call_indent(const resolve::ResolvedSample& sample, Fields fields);

  const ScriptSettings& settings_;
  resolve::SymbolStore& store_;
  TextBuffer& out_;
  size_t indent_width_ = 0;
  // By thread, and whether in its guest: the depth of the chosen function that it is in.
  absl::flat_hash_map<std::pair<int32_t, bool>, size_t> graph_depths_;
};

}  // namespace kvmprof::output
