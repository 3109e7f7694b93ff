#include "kvmprof/output/script/event_files.h"

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof::output {

EventFiles::EventFiles(const std::string& prefix, const perfdata::Metadata& metadata) {
  constexpr size_t kMostFiles = 4096;
  constexpr size_t kLongestName = 128;
  if (metadata.events.size() > kMostFiles)
    fail("--per-event-dump writes at most {} files, and the recording has more events", kMostFiles);
  for (const perfdata::Event& event : metadata.events) {
    // The recording chose the name, and even a true one such as "cpu/cycles/" has slashes.
    std::string name = printable(event.name).substr(0, kLongestName);
    std::ranges::replace(name, '/', '_');
    const std::string path = fmt::format("{}.{}.dump", prefix, name);
    by_event_.push_back(&files_.try_emplace(path, path).first->second);
  }
}

void EventFiles::add_sample(size_t event, std::string_view text) {
  File& file = *by_event_[event];
  file.text.put(text);
  file.text.flush_if_full();
  file.written.bytes += text.size();
  ++file.written.samples;
}

std::vector<EventFiles::Written> EventFiles::commit() {
  std::vector<Written> written;
  for (auto& [path, file] : files_) {
    file.text.flush();
    file.file.commit();
    written.push_back(file.written);
  }
  return written;
}

}  // namespace kvmprof::output
