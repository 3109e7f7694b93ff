#pragma once

#include <span>

#include <absl/container/node_hash_map.h>

#include "kvmprof/output/script/script_fields.h"
#include "kvmprof/resolve/sample_sink.h"
#include "kvmprof/resolve/surroundings.h"
#include "kvmprof/symbols/disasm/disassembly.h"

namespace kvmprof::output {

// `script`'s brstack and its kin. Each prints nothing unless `fields` has one of its own.
class BranchText {
 public:
  // `max_blocks` is zero for no limit.
  BranchText(resolve::SymbolStore& store, size_t max_blocks, TextBuffer& out)
      : store_(store), max_blocks_(max_blocks), out_(out) {}

  // The branches on one line, the latest first.
  void put_list(Fields fields, const resolve::ResolvedSample& sample);
  // A line for each instruction that ran from the oldest branch to the sample.
  void put_instructions(Fields fields, const resolve::ResolvedSample& sample);

 private:
  using Instructions = std::span<const symbols::Instruction>;

  // What lasts through the instructions of one sample.
  struct Walk {
    Fields fields;
    std::optional<resolve::FunctionId> function;  // that was named last
    uint64_t cycles = 0;
  };

  void put_end(Fields fields, const resolve::MappedAddress& end);
  void put_block(Walk& walk, const resolve::MappedAddress& start,
                 const resolve::ResolvedBranch& branch, bool is_whole);
  void put_way_to_sample(Walk& walk, const resolve::MappedAddress& start,
                         const resolve::ResolvedSample& sample);
  void put_function(Walk& walk, const resolve::MappedAddress& start, uint64_t address);
  void put_plain(const Walk& walk, uint64_t address, const symbols::Instruction& instruction);
  void put_branch(Walk& walk, const resolve::ResolvedBranch& branch,
                  const symbols::Instruction& instruction, size_t block_length);
  // Those that begin from `start` to `last`. None where they cannot be had.
  Instructions instructions(const resolve::MappedAddress& start, uint64_t last);

  resolve::SymbolStore& store_;
  size_t max_blocks_;
  TextBuffer& out_;
  absl::node_hash_map<std::pair<resolve::FrameId, uint64_t>, std::vector<symbols::Instruction>>
      listed_;  // by start and size
  size_t listed_instructions_ = 0;
};

}  // namespace kvmprof::output
