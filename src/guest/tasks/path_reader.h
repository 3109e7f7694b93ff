#pragma once

#include <string>

#include "tasks/executable_vmas.h"

namespace kvmprof::guest {

// Reads the paths of open files. Each is empty when it leads nowhere.
class PathReader {
 public:
  PathReader(StructReader& reader, const ProgramLayout& layout)
      : reader_(reader),
        layout_(layout.files),
        names_(layout.names),
        first_task_(layout.first_task) {}

  // As /proc/PID/maps has it, but from the root of the file's mount namespace, whatever the root of
  // the process is.
  std::string path_of(const OpenFile& file);
  // Where the guest's first mount namespace has a container's file: for overlayfs, in its layer.
  std::string outer_path_of(const OpenFile& file);

 private:
  struct MountedDentry {
    GuestVirtual mount, dentry;
  };

  MountedDentry read_path(GuestVirtual path);
  bool is_in_overlay(MountedDentry at);
  GuestVirtual top_of(GuestVirtual mount);
  std::string name_of(GuestVirtual dentry);
  std::string path_of(MountedDentry at);

  StructReader& reader_;
  const MappedFileLayout& layout_;
  const std::optional<NameLookupLayout>& names_;
  std::optional<GuestVirtual> first_task_;
};

}  // namespace kvmprof::guest
