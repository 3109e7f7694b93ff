#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "kvmprof/base/build_id.h"
#include "kvmprof/base/notes.h"
#include "kvmprof/symbols/build_id_cache.h"
#include "kvmprof/symbols/elf_file.h"
#include "kvmprof/symbols/search_paths.h"

#include "debuginfod.h"

namespace kvmprof {

using ElfPointer = std::shared_ptr<const ElfFile>;

bool has_dwarf(const ElfFile& file);

// Looks for the files of one build. Each is checked, wherever it comes from. Null means none.
class FileSearch {
 public:
  FileSearch(std::string_view recorded_path, const BuildId& build_id, SearchPaths paths,
             Notes& notes);

  // The program, or else its debug file.
  ElfPointer find_main_file() const;
  // A file with the symbol table or the DWARF that `program` lacks, and if possible with both.
  ElfPointer find_debug_file(const ElfFile& program) const;
  // The file into which dwz moved what `debug` has in common with others.
  ElfPointer find_shared_dwarf(const ElfFile& debug) const;

 private:
  class BestDebugFile;

  ElfPointer find_vdso() const;
  ElfPointer open_recorded_path(std::string& complaint) const;
  bool search_by_build_id(const BuildId& id, BestDebugFile& best) const;
  bool follow_debug_link(const ElfFile& program, BestDebugFile& best, std::string& refused) const;
  UniqueFd open_in_build_id_folder(const BuildId& id) const;
  std::string folder_of(const ElfFile& file) const;
  ElfPointer fetch(const BuildId& id, ServedFile kind) const;

  bool was_deleted_;
  std::string path_;
  BuildId build_id_;
  SearchPaths paths_;
  BuildIdCache cache_;
  Notes& notes_;
};

}  // namespace kvmprof
