#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kvmprof/base/address.h"
#include "kvmprof/base/build_id.h"
#include "kvmprof/base/notes.h"
#include "kvmprof/symbols/search_paths.h"
#include "kvmprof/symbols/symbol_table.h"

namespace kvmprof {

// A program or library, together with the files that hold its debug information.
// Any thread may use it; each part is read when it is first asked for.
class Binary {
 public:
  // Finds what a recording mapped from `path`, which may be "[vdso]". A file with another build id
  // is never used, and gets a note. Gives nothing when no file is found.
  static std::unique_ptr<Binary> find(const std::string& path, const BuildId& build_id,
                                      const SearchPaths& paths, Notes& notes);
  ~Binary();

  std::optional<ElfAddress> address_of(FileOffset offset) const;
  // In ELF addresses.
  const SymbolTable& symbols() const;
};

}  // namespace kvmprof
