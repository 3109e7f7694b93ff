// jitdump, the file in which a runtime logs the code that it makes.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/base/bytes.h"

namespace kvmprof::symbols {

// A runtime announces its dump by mapping the file, which it calls jit-PID.dump.
bool is_jit_dump_path(std::string_view path);

struct JitDumpHeader {
  std::endian order = std::endian::native;
  uint32_t elf_machine = 0;
  int32_t pid = 0;
  bool counts_cycles = false;  // its times are the CPU's own counter, rather than nanoseconds
};

struct JitDumpRecord {
  struct Load {
    int32_t pid = 0;
    int32_t tid = 0;
    uint64_t address = 0;
    uint64_t index = 0;  // tells the functions of one dump apart
    std::string_view name;
    Bytes code;
  };
  struct Move {
    int32_t pid = 0;
    int32_t tid = 0;
    uint64_t from = 0;
    uint64_t to = 0;
    uint64_t size = 0;
    uint64_t index = 0;
  };
  // Comes before the Load at this address.
  struct Lines {
    struct Row {
      uint64_t address = 0;
      uint32_t line = 0;
      uint32_t column = 0;
      std::string_view file;
    };

    uint64_t address = 0;
    std::vector<Row> rows;
  };
  // For the next Load.
  struct Unwinding {
    Bytes eh_frame;
    Bytes eh_frame_hdr;
    uint64_t mapped_size = 0;  // how much of both the process has in memory, after the code
  };
  struct Close {};

  uint64_t time = 0;
  std::variant<Load, Move, Lines, Unwinding, Close> what;
};

// Reads a dump in pieces, since its runtime may still be writing.
class JitDumpParser {
 public:
  // Takes the next record off `rest`, and points into its bytes. Skips the header and unknown
  // records. Gives nothing at damage, and when `rest` has only a part of a record, which it keeps.
  std::optional<JitDumpRecord> next(Bytes& rest);

  const std::optional<JitDumpHeader>& header() const { return header_; }
  // Nothing after damage is read.
  bool is_damaged() const { return is_damaged_; }

 private:
  void take_header(Bytes& rest);

  std::optional<JitDumpHeader> header_;
  bool is_damaged_ = false;
};

// What a dump says that addresses hold.
class JitDumpNames {
 public:
  struct Change {
    AddressRange range;
    std::string name;  // empty where code has moved away
    // On CLOCK_MONOTONIC. None if the dump has another clock.
    std::optional<uint64_t> time;
  };

  // Takes the whole records off `rest`. A dump does not say which clock it has, so one with a time
  // outside `plausible` is not taken to have CLOCK_MONOTONIC.
  std::vector<Change> read(Bytes& rest, Range<uint64_t> plausible);
  bool is_damaged() const { return parser_.is_damaged(); }

 private:
  JitDumpParser parser_;
  std::map<uint64_t, std::string> names_;  // by address, for the code that will move
};

}  // namespace kvmprof::symbols
