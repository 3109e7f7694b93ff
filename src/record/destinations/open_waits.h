#pragma once

#include <map>

#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/perfdata/format/sample.h"

namespace kvmprof::record {

// The samples of one guest's tasks that still wait. A probe sends each once, so a new file needs
// them again.
class OpenWaits {
 public:
  void add(const perfdata::GuestTask& task) {
    announced_ = task.goes_on ? std::optional(task) : std::nullopt;
  }
  // For each sample of this guest's event for waits, which follows its task.
  void add_sample(Bytes encoded) {
    if (announced_) waits_[announced_->tid] = {*announced_, {encoded.begin(), encoded.end()}};
    announced_.reset();
  }
  void add(const perfdata::GuestLook& look) {
    if (look.ends_all) waits_.clear();
    for (const int32_t tid : look.moved) waits_.erase(tid);
  }

  // They have no period, since the earlier files have told of their time so far.
  void encode(const perfdata::Attr& attr, uint64_t time, ByteBuffer& out) const {
    for (const auto& [tid, wait] : waits_) {
      ByteReader reader(wait.sample);
      const std::optional<perfdata::Record> record = perfdata::take_record(reader);
      perfdata::Sample sample;
      if (!record || !decode_sample(*record, attr, std::endian::native, sample)) continue;
      sample.time = time;
      sample.period = 0;
      perfdata::GuestTask task = wait.task;
      task.switches = 0;
      encode_extension(task, time, out);
      encode_sample(sample, attr, out);
    }
  }

 private:
  struct Wait {
    perfdata::GuestTask task;
    ByteBuffer sample;
  };

  std::optional<perfdata::GuestTask> announced_;
  std::map<int32_t, Wait> waits_;  // by tid
};

}  // namespace kvmprof::record
