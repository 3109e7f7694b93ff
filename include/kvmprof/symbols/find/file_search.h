#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/build_id.h"
#include "kvmprof/base/diagnostics.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/find/binary.h"
#include "kvmprof/symbols/find/build_id_cache.h"
#include "kvmprof/symbols/find/debuginfod.h"
#include "kvmprof/symbols/find/file_tree.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::symbols {

using ElfPointer = std::shared_ptr<const ElfFile>;

bool has_symtab(const ElfFile& file);
bool has_dwarf(const ElfFile& file);

// Looks for the files of one build. Each is checked, wherever it comes from. Null means none.
class FileSearch {
 public:
  FileSearch(std::string_view recorded_path, const BuildId& build_id, const SearchPaths& paths,
             Diagnostics& diagnostics);
  FileSearch(const GuestFile& mapped, const SearchPaths& paths, Diagnostics& diagnostics);

  // The program, or else what a recording has of it, or else its debug file.
  ElfPointer find_main_file() const;
  // A file with the symbol table or the DWARF that `program` lacks, and if possible with both.
  ElfPointer find_debug_file(const ElfFile& program) const;
  // The file into which dwz moved what `debug` has in common with others.
  ElfPointer find_shared_dwarf(const ElfFile& debug) const;

  std::span<const std::string> guest_roots() const { return guest_roots_; }
  // Where files without a build id may be looked for: a guest's roots, or else the host.
  std::vector<FileTree> own_trees() const;
  const std::string& path() const { return path_; }
  Diagnostics& diagnostics() const { return diagnostics_; }
  const CopiedFile* copy() const { return copy_.get(); }

 private:
  class BestDebugFile;

  ElfPointer find_vdso() const;
  ElfPointer open_excerpt() const;
  ElfPointer open_recorded_path(const FileTree& tree, const std::string& path,
                                Diagnostics& refusals) const;
  bool is_mapped_file(const ElfFile& file, const FileTree& tree, const std::string& path,
                      Diagnostics& refusals) const;
  bool search_by_build_id(const BuildId& id, BestDebugFile& best) const;
  bool follow_debug_link(const ElfFile& program, const FileTree& tree, BestDebugFile& best,
                         std::string& refused) const;
  ElfPointer find_supplement(const ElfFile& debug) const;
  ElfPointer follow_dwz_link(const ElfFile& debug, const std::string& name,
                             const std::function<bool(const ElfFile&)>& fits) const;
  ElfPointer fetch(const BuildId& id, ServedFile kind) const;

  bool was_deleted_;
  std::string path_;
  std::string outer_path_;
  BuildId build_id_;
  uint64_t size_ = 0;  // known only for a guest's file
  std::vector<std::string> guest_roots_;
  std::shared_ptr<const CopiedFile> copy_;
  std::vector<FileTree> trees_;  // the host's comes last
  BuildIdCache cache_;
  Diagnostics& diagnostics_;
};

}  // namespace kvmprof::symbols
