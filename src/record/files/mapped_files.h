#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "kvmprof/symbols/elf/elf_file.h"

#include "record_sink.h"

namespace kvmprof::record {

struct MappedFile {
  std::string path;
  BuildId build_id;
  perfdata::CpuMode mode = perfdata::CpuMode::User;
  std::shared_ptr<const symbols::ElfFile> held;  // null when there was no descriptor to spare
  bool small = false;    // enough to be copied without need, while recording
  bool fragile = false;  // small, and may well be overwritten in place
  bool hit = false;
  bool begun = false;  // to be saved in the background
  bool saved = false;
};

// The programs and libraries that processes map. Each is opened while its process lives and is
// kept open, so that neither an upgrade nor the end of a container takes its names away.
class MappedFiles {
 public:
  MappedFiles(RecordSink& sink, size_t spare_descriptors)
      : sink_(sink), spare_descriptors_(spare_descriptors) {}

  // The file behind an executable mapping, or null if it never had a build id or is out of reach.
  // Writes a FileIdentity when the content is new, so call this before writing the map.
  MappedFile* identify(const perfdata::MmapRecord& map, uint64_t time);
  // For a file that no process maps. The reference lasts as long as this object.
  MappedFile& add(MappedFile file) { return files_.emplace_back(std::move(file)); }

  std::deque<MappedFile>& all() { return files_; }
  const std::deque<MappedFile>& all() const { return files_; }

 private:
  struct Binding {
    MappedFile* file = nullptr;
    uint64_t modified = 0;
  };

  RecordSink& sink_;
  size_t spare_descriptors_;
  std::deque<MappedFile> files_;
  std::map<std::tuple<std::string, perfdata::Inode, BuildId>, Binding> bindings_;
};

}  // namespace kvmprof::record
