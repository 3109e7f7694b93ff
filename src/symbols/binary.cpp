#include "kvmprof/symbols/binary.h"

#include <elf.h>

#include <cerrno>
#include <utility>

#include "kvmprof/base/error.h"
#include "kvmprof/base/lazy.h"
#include "kvmprof/base/text.h"
#include "kvmprof/symbols/build_id_cache.h"
#include "kvmprof/symbols/elf_file.h"
#include "kvmprof/symbols/elf_symbols.h"
#include "kvmprof/symbols/vdso.h"

namespace kvmprof {
namespace {

using ElfPointer = std::shared_ptr<const ElfFile>;

bool has_symtab(const ElfPointer& file) {
  return file && file->section_of_type(SHT_SYMTAB) != nullptr;
}

// Looks for the files of one build. Every file passes accept(), wherever it comes from.
class Search {
 public:
  Search(std::string_view recorded_path, const BuildId& build_id, const SearchPaths& paths)
      : was_deleted_(consume_suffix(recorded_path, " (deleted)")),
        path_(recorded_path),
        build_id_(build_id),
        paths_(paths),
        cache_(paths.cache_directory()) {}

  ElfPointer find_program() {
    if (path_.starts_with("[vdso")) return find_vdso();
    if (ElfPointer file = open_recorded_path()) return file;
    return accept(cache_.open(build_id_, CachedFile::Elf));
  }

  // A file of the same build that has a symbol table.
  ElfPointer find_debug_file(const ElfPointer& program) {
    if (program) build_id_ = program->build_id();
    if (build_id_.empty()) return nullptr;
    for (const CachedFile kind : {CachedFile::Debug, CachedFile::Elf}) {
      if (ElfPointer file = accept(cache_.open(build_id_, kind)); has_symtab(file)) return file;
    }
    for (const std::string& path :
         {"/" + build_id_path(build_id_) + ".debug", path_ + ".debug", path_}) {
      if (ElfPointer file = accept(paths_.open(paths_.debug_dir + path)); has_symtab(file)) {
        return file;
      }
    }
    return nullptr;
  }

  // Why the file at the recorded path was of no use. Empty when there was none.
  const std::string& complaint() const { return complaint_; }

 private:
  ElfPointer accept(const ElfPointer& file) const {
    return file && !build_id_.empty() && file->build_id() == build_id_ ? file : nullptr;
  }
  ElfPointer accept(UniqueFd fd) const { return accept(ElfFile::open(std::move(fd))); }

  ElfPointer find_vdso() const {
    if (ElfPointer file = accept(cache_.open(build_id_, CachedFile::Vdso))) return file;
    const Bytes image = own_vdso();
    return accept(ElfFile::from_bytes(ByteBuffer(image.begin(), image.end())));
  }

  ElfPointer open_recorded_path() {
    // What is there now in place of a deleted file is another file, unless a build id says not.
    if (!path_.starts_with('/') || (was_deleted_ && build_id_.empty())) return nullptr;
    UniqueFd fd = paths_.open(path_);
    if (!fd && (errno == EACCES || errno == EMFILE)) complaint_ = errno_text(errno);
    ElfPointer file = ElfFile::open(std::move(fd));
    if (!file || build_id_.empty() || accept(file)) return file;
    complaint_ =
        fmt::format("its build id is {}, but {} was recorded; give the recorded file with --symfs",
                    file->build_id().empty() ? "missing" : file->build_id().hex(), build_id_.hex());
    return nullptr;
  }

  bool was_deleted_;
  std::string path_;
  BuildId build_id_;
  const SearchPaths& paths_;
  BuildIdCache cache_;
  std::string complaint_;
};

}  // namespace

struct Binary::Parts {
  ElfPointer file;
  ElfPointer debug;
  Lazy<SymbolTable> symbols{[this] { return read_elf_symbols(file, debug); }};
};

std::unique_ptr<Binary> Binary::find(const std::string& path, const BuildId& build_id,
                                     const SearchPaths& paths, Notes& notes) {
  Search search(path, build_id, paths);
  ElfPointer file = search.find_program();
  ElfPointer debug = has_symtab(file) ? nullptr : search.find_debug_file(file);
  if (!file) file.swap(debug);
  if (file)
    return std::unique_ptr<Binary>(
        new Binary(std::make_unique<Parts>(std::move(file), std::move(debug))));
  if (!search.complaint().empty()) {
    notes.add("no symbols from {}: {}", printable(paths.symfs + path), search.complaint());
  }
  return nullptr;
}

Binary::Binary(std::shared_ptr<const ElfFile> file)
    : Binary(std::make_unique<Parts>(std::move(file))) {}

Binary::Binary(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Binary::~Binary() = default;

const ElfFile* Binary::program() const {
  return parts_->file->has_code() ? parts_->file.get() : nullptr;
}

const ElfFile* Binary::debug_file() const {
  return program() != nullptr ? parts_->debug.get() : parts_->file.get();
}

std::optional<ElfAddress> Binary::address_of(FileOffset offset) const {
  return parts_->file->address_of(offset);
}

const SymbolTable& Binary::symbols() const { return parts_->symbols.get(); }

}  // namespace kvmprof
