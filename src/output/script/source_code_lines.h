#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/analysis/annotate/source_files.h"
#include "kvmprof/base/text_buffer.h"
#include "kvmprof/resolve/sample_sink.h"

namespace kvmprof::output {

// The field "srccode": a sample's line of source, unless its thread was last shown in that line.
class SourceCodeLines {
 public:
  SourceCodeLines(resolve::SymbolStore& store, std::string symfs)
      : store_(store), symfs_(std::move(symfs)) {}

  void print(const resolve::ResolvedSample& sample, TextBuffer& out);

 private:
  struct Line {
    std::string file;
    uint32_t number = 0;
    std::optional<std::string> text;
  };

  Line line_at(resolve::FrameId frame);

  resolve::SymbolStore& store_;
  std::string symfs_;
  analysis::SourceFiles files_;
  absl::flat_hash_map<resolve::FrameId, Line> lines_;
  // The file and the line, by the host's tid and the guest's.
  absl::flat_hash_map<std::pair<int32_t, int32_t>, std::pair<std::string, uint32_t>> last_shown_;
};

}  // namespace kvmprof::output
