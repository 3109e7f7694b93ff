#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kvmprof/base/os/file.h"
#include "kvmprof/perfdata/header/metadata.h"
#include "kvmprof/perfdata/read/aux_traces.h"

namespace kvmprof::perfdata {

struct FileHeader;

// Sections of the header as another recording has them. They go before what the metadata says.
using RawFeatures = std::map<Feature, ByteBuffer>;

// Writes a recording that perf 6.1 opens. Whatever has been flushed can be read even if finish()
// is never reached, event names and tracepoint formats included. Write errors throw Error.
class Writer {
 public:
  struct Settings {
    std::string name;  // for messages
    bool pipe_format = false;
    int compression_level = 0;  // zstd's; zero is off
    RawFeatures raw_features;
  };

  Writer(UniqueFd fd, Settings settings, const Metadata& metadata);
  ~Writer();

  // Whole records, back to back. FINISHED_ROUND promises that no later record is older than the
  // newest before the previous round's end.
  void write(Bytes records);
  // Closes the records that describe what already ran. Compression starts here.
  void finish_init();
  // AUXTRACE_INFO, which must come ahead of finish_init() and of any piece.
  void describe_trace(uint32_t kind, std::span<const uint64_t> info);
  // An AUXTRACE record and its bytes, which are never compressed. `runs` give the size.
  void write_trace(const AuxPiece& piece, std::span<const Bytes> runs);
  void flush();
  // Flushes, and adds records that stay only until the next write() or finish(). Not for a pipe.
  void write_for_now(Bytes records);
  // For finish().
  void set_raw_feature(Feature feature, ByteBuffer section) {
    settings_.raw_features[feature] = std::move(section);
  }
  // Adds the header's features. The events must be those that the constructor saw.
  void finish(const Metadata& metadata);

  uint64_t size() const;

 private:
  class Compressor;

  Metadata with_compression(Metadata metadata) const;
  void take_back();
  void emit(Bytes records);
  void send(Bytes bytes);
  void rewrite_header();
  void check() const;

  UniqueFd fd_;
  Settings settings_;
  std::unique_ptr<FileHeader> header_;
  ByteBuffer buffer_;
  std::unique_ptr<Compressor> compressor_;
  std::optional<std::vector<uint64_t>> piece_positions_;  // none without a trace
  uint64_t written_ = 0;
  uint64_t written_for_now_ = 0;  // the last part of `written_`
  int error_ = 0;
};

}  // namespace kvmprof::perfdata
