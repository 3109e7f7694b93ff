// Makes recordings byte by byte, without the code under test, and reads them back.
#pragma once

#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/mman.h>

#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/perfdata/perfdata_counters.h"
#include "kvmprof/perfdata/read/reader.h"

#include "heard.h"

namespace kvmprof::perfdata {

struct Blob {
  std::endian order = std::endian::little;
  std::string bytes;

  Blob& integer(uint64_t value, size_t size) {
    for (size_t byte = 0; byte < size; ++byte) {
      bytes += static_cast<char>(value >> 8 * (order == std::endian::big ? size - 1 - byte : byte));
    }
    return *this;
  }
  Blob& u16(uint64_t value) { return integer(value, 2); }
  Blob& u32(uint64_t value) { return integer(value, 4); }
  Blob& u64(uint64_t value) { return integer(value, 8); }
  Blob& text(std::string_view text, size_t width = 0) {
    bytes.append(text).append(std::max(width, text.size()) - text.size(), '\0');
    return *this;
  }
  Blob& record(uint32_t type, const Blob& body) {
    return u32(type).u16(PERF_RECORD_MISC_USER).u16(8 + body.bytes.size()).text(body.bytes);
  }
};

// One event, whose samples have an ip, a thread and a time.
struct Recording {
  static constexpr uint64_t kMagic = 0x32454c4946524550;

  std::endian order = std::endian::little;
  size_t attr_size = 128;
  size_t long_size = 8;
  Blob data{order};

  Blob blob() const { return {order}; }
  void sample(uint64_t time, uint64_t ip) {
    data.record(PERF_RECORD_SAMPLE, blob().u64(ip).u32(7).u32(8).u64(time));
  }
  void round() { data.record(68, {}); }

  // exclude_kernel, precise_ip = 2 and sample_id_all, as a compiler of that order packs them.
  Blob attr() const {
    Blob attr = blob().u32(PERF_TYPE_HARDWARE).u32(attr_size).u64(PERF_COUNT_HW_INSTRUCTIONS);
    attr.u64(1000).u64(PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME).u64(0);
    attr.text(order == std::endian::big ? std::string_view("\x04\x01\x20", 3)
                                        : std::string_view("\x20\x00\x05", 3));
    attr.bytes.resize(attr_size);
    return attr;
  }

  std::string pipe() const {
    return blob().u64(kMagic).u64(16).record(64, attr().u64(5)).bytes + data.bytes;
  }

  size_t data_offset() const { return 104 + 8 + attr_size + 16; }

  // With a host name, and a feature that nobody knows.
  std::string file() const {
    Blob out = blob().u64(kMagic).u64(104).u64(attr_size + 16).u64(112).u64(attr_size + 16);
    out.u64(data_offset()).u64(data.bytes.size()).u64(0).u64(0);
    for (size_t bit = 0; bit < 256; bit += 8 * long_size) {
      out.integer(bit == 0 ? 1 << 3 : bit == 192 ? 1 : 0, long_size);
    }
    out.u64(5).text(attr().bytes).u64(104).u64(8).text(data.bytes);
    const size_t sections = out.bytes.size() + 32;
    return out.u64(sections).u64(12).u64(sections + 12).u64(0).u32(8).text("host", 8).bytes;
  }
};

class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes = {}) { write_fully(fd_.get(), as_bytes(bytes)); }
  std::string path() const { return path_of_fd(fd_.get()); }
  UniqueFd open() const { return UniqueFd(::open(path().c_str(), O_WRONLY | O_CLOEXEC)); }

 private:
  UniqueFd fd_{memfd_create("recording", MFD_CLOEXEC)};
};

// All that a Reader gives for one input.
struct Reading {
  explicit Reading(const std::string& path) {
    Diagnostics sink(
        as_lines([this](std::string_view note) { diagnostics.append(note).append("\n"); }));
    const auto reader = open_recording(path, sink);
    metadata = reader->metadata();
    // The batches are kept, and with them the bytes of the records.
    while (reader->read(batches.emplace_back())) {
      records.insert(records.end(), batches.back().records.begin(), batches.back().records.end());
    }
    statistics = reader->statistics();
  }

  std::vector<uint64_t> ips() const {
    std::vector<uint64_t> found;
    for (const Record& record : records) {
      if (record.type != RecordType::Sample) continue;
      Sample sample;
      EXPECT_TRUE(
          decode_sample(record, metadata.events[record.event].attr, metadata.order, sample));
      found.push_back(sample.ip);
    }
    return found;
  }
  // With a count, that must be the diagnostic's last fact.
  bool noted(const auto& counter, std::string_view count = "") const {
    return std::ranges::any_of(split(diagnostics, '\n'), [&](std::string_view line) {
      return line.starts_with(counter.name) &&
             (count.empty() || line.ends_with(fmt::format(" {}", count)));
    });
  }

  Metadata metadata;
  std::vector<RecordBatch> batches;
  std::vector<Record> records;
  ReadStatistics statistics;
  std::string diagnostics;
};

inline Reading read_bytes(std::string_view bytes) { return Reading(MemoryFile(bytes).path()); }

using Ips = std::vector<uint64_t>;

inline Ips count_up(size_t count) {
  Ips ips(count);
  for (size_t ip = 0; ip < count; ++ip) ips[ip] = ip;
  return ips;
}

}  // namespace kvmprof::perfdata
