#pragma once

#include <list>
#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "kvmprof/symbols/elf/elf_file.h"

#include "collect/record_sink.h"
#include "destinations/rotation_preamble.h"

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
  bool unused = false;     // and about to be dropped
  uint8_t idle_looks = 0;  // at which it was out of reach, since it was last mapped
  uint64_t last_mapped = 0;

  // Whether the file is held, and its path leads elsewhere or nowhere.
  bool is_unreachable() const;
  // Whether the file is held, and has no name left.
  bool is_deleted() const;
};

// The programs and libraries that processes map. Each is opened while its process lives and is
// kept open, so that neither an upgrade nor the end of a container takes its names away.
class MappedFiles {
 public:
  explicit MappedFiles(RecordSink& sink) : sink_(sink) {}

  // The file behind an executable mapping, or null if it never had a build id or is out of reach.
  // Writes a FileIdentity when the content is new, so call this before writing the map.
  MappedFile* identify(const perfdata::MmapRecord& map, uint64_t time);
  // For a file that no process maps. The reference lasts as long as this object.
  MappedFile& add(MappedFile file) { return files_.emplace_back(std::move(file)); }

  // Given how many descriptors the process has to spare now, leaves `wanted` of them to others,
  // closing held files if need be. No file is held before the first call.
  void leave_descriptors(size_t spare, size_t wanted);
  // Marks the files that no process maps any more, and has the preamble forget their identities.
  void mark_unused(RotationPreamble& preamble);
  void drop_unused();
  // The file is held again if a process maps it again.
  void close(MappedFile& file);

  std::list<MappedFile>& all() { return files_; }
  const std::list<MappedFile>& all() const { return files_; }

 private:
  struct Binding {
    MappedFile* file = nullptr;
    uint64_t modified = 0;
  };

  void hold(MappedFile& file, std::shared_ptr<const symbols::ElfFile> elf);

  RecordSink& sink_;
  size_t spare_descriptors_ = 0;
  std::list<MappedFile> files_;
  std::map<std::tuple<std::string, perfdata::Inode, BuildId>, Binding> bindings_;
};

}  // namespace kvmprof::record
