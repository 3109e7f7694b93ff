#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "kvmprof/base/address.h"
#include "kvmprof/base/build_id.h"
#include "kvmprof/base/notes.h"
#include "kvmprof/symbols/search_paths.h"
#include "kvmprof/symbols/symbol_table.h"

namespace kvmprof {

class ElfFile;

// A program or library, together with the files that hold its debug information.
// Any thread may use it; each part is read when it is first asked for.
class Binary {
 public:
  // Finds what a recording mapped from `path`, which may be "[vdso]". A file with another build id
  // is never used, and gets a note unless the right one turns up. Gives nothing when none does.
  static std::unique_ptr<Binary> find(const std::string& path, const BuildId& build_id,
                                      const SearchPaths& paths, Notes& notes);
  Binary(const Binary&) = delete;
  Binary& operator=(const Binary&) = delete;
  ~Binary();

  std::optional<ElfAddress> address_of(FileOffset offset) const;
  // In ELF addresses.
  const SymbolTable& symbols() const;

 private:
  Binary(std::shared_ptr<const ElfFile> file, std::shared_ptr<const ElfFile> debug);

  // The program itself, or its debug file when nothing else was found.
  std::shared_ptr<const ElfFile> file_;
  // Null unless the symbol table was stripped from `file_` and is in here.
  std::shared_ptr<const ElfFile> debug_;
  mutable std::once_flag symbols_read_;
  mutable SymbolTable symbols_;
};

}  // namespace kvmprof
