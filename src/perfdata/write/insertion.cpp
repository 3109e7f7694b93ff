#include "kvmprof/perfdata/write/insertion.h"

#include <linux/perf_event.h>
#include <unistd.h>

#include <algorithm>
#include <bit>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/output_file.h"
#include "kvmprof/perfdata/format/perf_record.h"

#include "header/file_header.h"

namespace kvmprof::perfdata {
namespace {

// Copies one file to its successor, from the start on.
class FileRewriter {
 public:
  explicit FileRewriter(const std::string& path) : from_(open_for_reading(path)), to_(path) {}

  template <typename T>
  T peek(uint64_t offset) const {
    T value{};
    fill(mutable_bytes_of(value), offset);
    return value;
  }

  void insert(Bytes bytes) const {
    if (!write_fully(to_.fd(), bytes)) fail_errno("cannot write {}", to_.name());
  }

  template <typename T>
  void change_next(const auto& change) {
    T value = peek<T>(position_);
    change(value);
    insert(bytes_of(value));
    position_ += sizeof(T);
  }

  void copy_up_to(uint64_t end) {
    constexpr uint64_t kStep = 1 << 20;
    for (ByteBuffer bytes; position_ < end; position_ += bytes.size()) {
      bytes.resize(std::min(kStep, end - position_));
      fill(bytes, position_);
      insert(bytes);
    }
  }

  void finish() {
    copy_up_to(file_size(from_.get()));
    if (fsync(to_.fd()) != 0) fail_errno("cannot write {}", to_.name());
    to_.commit();
  }

 private:
  void fill(MutableBytes bytes, uint64_t offset) const {
    if (read_fully_at(from_.get(), bytes, offset) != bytes.size())
      fail("cannot read all of {}", to_.name());
  }

  UniqueFd from_;
  OutputFile to_;
  uint64_t position_ = 0;
};

}  // namespace

void insert_after_init(const std::string& path, Bytes records) {
  FileRewriter file(path);
  const auto header = file.peek<FileHeader>(0);
  const uint64_t data_end = header.data_offset + header.data_size;
  uint64_t place = header.data_offset;
  for (bool is_past_init = false; !is_past_init;) {
    const auto record = file.peek<perf_event_header>(place);
    if (header.magic != kFileMagic || record.size == 0 || place >= data_end)
      fail("{} is no finished recording of kvmprof's", path);
    is_past_init = record.type == static_cast<uint32_t>(RecordType::FinishedInit);
    place += record.size;
  }

  file.change_next<FileHeader>([&](FileHeader& it) { it.data_size += records.size(); });
  file.copy_up_to(place);
  file.insert(records);
  file.copy_up_to(data_end);
  for (const uint64_t word : header.features) {
    for (int left = std::popcount(word); left > 0; --left)
      file.change_next<FileSection>([&](FileSection& it) { it.offset += records.size(); });
  }
  file.finish();
}

}  // namespace kvmprof::perfdata
