#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/base/build_id.h"
#include "kvmprof/base/diagnostics.h"
#include "kvmprof/symbols/elf/symbol_table.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::symbols {

class CopiedFile;
class ElfFile;
class FileSearch;

struct SourceLine {
  std::string_view file;  // as DWARF names it; empty when unknown
  uint32_t line = 0;
  std::string_view build_folder;  // where a relative name starts; only source_line() tells it
};

struct InlinedCall {
  std::string_view name;  // the linkage name where there is one, so still mangled
  SourceLine call_site;   // in the function that this one was inlined into
};

// The file of a call site is named by the unit's line table, which is slow to read and large.
enum class CallSites : uint8_t { Skip, Read };

// What a guest mapped. The guest chose every byte of the path.
struct GuestFile {
  std::string path;
  BuildId build_id;
  uint64_t size = 0;                       // zero when unknown
  std::vector<std::string> roots;          // folders that stand for the guest's "/"
  std::shared_ptr<const CopiedFile> copy;  // serves when the file itself is nowhere
  std::string outer_path;  // where the roots have a container's file; empty for any other

  // What is now in place of a deleted file is another, unless a build id says not.
  bool can_be_checked() const {
    return !build_id.empty() || (size != 0 && !path.ends_with(" (deleted)"));
  }

  auto operator<=>(const GuestFile&) const = default;
};

// A program or library, together with the files that hold its debug information.
// Any thread may use it; each part is read when it is first asked for. Views last as long as it.
class Binary {
 public:
  // Finds what a recording mapped from `path`, which may be "[vdso]". A file with another build id
  // is never used, and is counted unless the right one turns up. Gives nothing when none does.
  // `diagnostics` must outlast the result.
  static std::unique_ptr<Binary> find(const std::string& path, const BuildId& build_id,
                                      const SearchPaths& paths, Diagnostics& diagnostics);
  // The same, looking in the guest's roots first. Without a build id, only a file there will do,
  // and only one of the right size.
  static std::unique_ptr<Binary> find(const GuestFile& mapped, const SearchPaths& paths,
                                      Diagnostics& diagnostics);
  // A file that stands alone, such as a vmlinux. The addresses of a relocatable one, such as a
  // kernel module, count from the start of its .text.
  explicit Binary(std::shared_ptr<const ElfFile> file);
  ~Binary();

  // The file with the code, or null when only its debug file was found.
  const ElfFile* program() const;
  // The file with what was stripped from the program, or null. Asking may start a search for it.
  const ElfFile* debug_file() const;
  // Whether the program is only what a recording holds of it.
  bool is_excerpt() const;
  // Whether symbols() come from a whole .symtab, to which no other file would add.
  bool has_all_symbols() const;

  // The folders that stand for a guest's "/". Paths in that guest's DWARF must not lead out of
  // them.
  std::span<const std::string> guest_roots() const;

  std::optional<ElfAddress> address_of(FileOffset offset) const;
  // Gives how many bytes of code from `address` on it has read, which may be fewer than there are.
  size_t read_code(ElfAddress address, MutableBytes into) const;
  // In ELF addresses.
  const SymbolTable& symbols() const;

  // Innermost first; empty when `address` is in no inlined code. The function that they were all
  // inlined into is not among them.
  std::vector<InlinedCall> inlined_calls(ElfAddress address,
                                         CallSites call_sites = CallSites::Read) const;
  // Does ahead of time the costly part of inlined_calls(), which a whole function shares.
  void index_inlined_calls(ElfAddress address) const;
  // The line of the innermost function at `address`.
  SourceLine source_line(ElfAddress address) const;

 private:
  struct Parts;

  static std::unique_ptr<Binary> find(FileSearch search);

  std::unique_ptr<Parts> parts_;
};

}  // namespace kvmprof::symbols
