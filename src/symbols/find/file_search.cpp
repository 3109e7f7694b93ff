#include "kvmprof/symbols/find/file_search.h"

#include <elf.h>
#include <lzma.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <utility>

#include "kvmprof/base/error.h"
#include "kvmprof/base/leb128.h"
#include "kvmprof/base/text.h"
#include "kvmprof/symbols/elf/debug_placement.h"
#include "kvmprof/symbols/elf/vdso.h"
#include "kvmprof/symbols/find/copied_file.h"
#include "kvmprof/symbols/find/packed_module.h"
#include "kvmprof/symbols/symbols_counters.h"

namespace kvmprof::symbols {
namespace {

ElfPointer accept(const ElfPointer& file, const BuildId& id) {
  return file && !id.empty() && file->build_id() == id ? file : nullptr;
}

ElfPointer accept(UniqueFd fd, const BuildId& id) {
  return accept(ElfFile::open(std::move(fd)), id);
}

UniqueFd unpack_if_module(UniqueFd fd, std::string_view path) {
  if (base_name(path).find(".ko.") == std::string_view::npos) return fd;
  return unpack_module(std::move(fd));
}

std::optional<uint32_t> crc_of(int fd) {
  ByteBuffer chunk(size_t{256} << 10);
  uint32_t crc = 0;
  for (uint64_t offset = 0, size = file_size(fd); offset < size; offset += chunk.size()) {
    const std::optional<size_t> count = read_fully_at(fd, chunk, offset);
    if (!count) return std::nullopt;
    crc = lzma_crc32(reinterpret_cast<const uint8_t*>(chunk.data()), *count, crc);
  }
  return crc;
}

// The checksum costs a read of the whole file, and tools such as dwz leave it stale.
bool is_linked_file(const ElfFile& debug, const ElfFile& program, uint32_t crc) {
  if (debug.build_id().empty() || program.build_id().empty()) return crc_of(debug.fd()) == crc;
  return debug.build_id() == program.build_id();
}

// The .debug_sup of DWARF 5, which a file and its supplement both have.
struct SupplementLink {
  explicit SupplementLink(const ElfFile& file) {
    const ElfSection* const section = file.section(".debug_sup");
    const ByteBuffer bytes = section != nullptr ? file.expanded_copy_of(*section) : ByteBuffer();
    ByteReader fields = ByteReader(bytes).at(2);
    is_supplement = fields.u8() != 0;
    name = fields.c_string();
    checksum = as_text(fields.bytes(read_uleb128(fields)));
  }

  bool is_supplement = false;
  std::string name;
  std::string checksum;
};

}  // namespace

bool has_symtab(const ElfFile& file) {
  return !file.is_excerpt() && file.section_of_type(SHT_SYMTAB) != nullptr;
}

bool has_dwarf(const ElfFile& file) {
  const ElfSection* section = file.section(".debug_info");
  if (section == nullptr) section = file.section(".zdebug_info");
  return section != nullptr && section->type != SHT_NOBITS && !file.is_excerpt();
}

// Keeps the first of the files that add the most to a program. Symbols count for more than DWARF.
class FileSearch::BestDebugFile {
 public:
  explicit BestDebugFile(const ElfFile* program)
      : program_(program), wanted_(kAll & ~(program != nullptr ? parts_of(*program) : 0)) {}

  bool is_complete() const { return found_ == wanted_; }
  const ElfPointer& file() const { return file_; }
  // One of the right build whose addresses do not fit the program.
  const ElfPointer& misplaced() const { return misplaced_; }

  // Takes null too. Returns is_complete().
  bool offer(ElfPointer file) {
    if (const unsigned parts = file ? parts_of(*file) & wanted_ : 0; parts > found_) {
      if (program_ != nullptr && !describes_code_of(*program_, *file)) {
        misplaced_ = std::move(file);
        return false;
      }
      found_ = parts;
      file_ = std::move(file);
    }
    return is_complete();
  }

 private:
  static constexpr unsigned kDwarf = 1;
  static constexpr unsigned kSymtab = 2;
  static constexpr unsigned kAll = kDwarf | kSymtab;

  static unsigned parts_of(const ElfFile& file) {
    return (has_symtab(file) ? kSymtab : 0) | (has_dwarf(file) ? kDwarf : 0);
  }

  const ElfFile* program_;
  unsigned wanted_;
  unsigned found_ = 0;
  ElfPointer file_;
  ElfPointer misplaced_;
};

FileSearch::FileSearch(std::string_view recorded_path, const BuildId& build_id,
                       const SearchPaths& paths, Diagnostics& diagnostics)
    : was_deleted_(consume_suffix(recorded_path, " (deleted)")),
      path_(recorded_path),
      build_id_(build_id),
      trees_{FileTree(FileTree::Role::Host, paths)},
      cache_(paths),
      diagnostics_(diagnostics) {}

FileSearch::FileSearch(const GuestFile& mapped, const SearchPaths& paths, Diagnostics& diagnostics)
    : FileSearch(mapped.path, mapped.build_id, paths, diagnostics) {
  size_ = mapped.size;
  guest_roots_ = mapped.roots;
  copy_ = mapped.copy;
  outer_path_ = mapped.outer_path;
  trees_.clear();
  for (const std::string& root : guest_roots_) {
    trees_.emplace_back(FileTree::Role::Guest, SearchPaths{.symfs = root});
  }
  trees_.emplace_back(FileTree::Role::HostForGuest, paths);
}

ElfPointer FileSearch::find_main_file() const {
  // A refused file is no news when the right one turns up elsewhere.
  std::optional<Diagnostic> first_refusal;
  Diagnostics refusals(
      [&](const Diagnostic& refusal) { first_refusal = first_refusal.value_or(refusal); });
  ElfPointer file = path_.starts_with("[vdso") ? find_vdso() : nullptr;
  for (const FileTree& tree : trees_) {
    if (!file && tree.role() == FileTree::Role::Guest)
      file = open_recorded_path(tree, outer_path_, refusals);
    if (!file) file = open_recorded_path(tree, path_, refusals);
  }
  if (!file)
    file = accept(unpack_if_module(cache_.open(build_id_, CachedFile::Elf), path_), build_id_);
  if (!file) file = fetch(build_id_, ServedFile::Program);
  if (file) return file;
  if (const ElfPointer excerpt = open_excerpt()) {
    if (first_refusal) diagnostics_.take(*first_refusal);
    return excerpt;
  }

  BestDebugFile best(nullptr);
  if (!search_by_build_id(build_id_, best)) best.offer(fetch(build_id_, ServedFile::Debug));
  if (!best.file() && first_refusal) diagnostics_.take(*first_refusal);
  return best.file();
}

ElfPointer FileSearch::find_vdso() const {
  if (ElfPointer file = accept(cache_.open(build_id_, CachedFile::Vdso), build_id_)) return file;
  const Bytes image = own_vdso();
  return accept(ElfFile::from_bytes(ByteBuffer(image.begin(), image.end())), build_id_);
}

ElfPointer FileSearch::open_excerpt() const {
  const ElfPointer file = copy_ ? ElfFile::from_excerpt(copy_->excerpt()) : nullptr;
  return build_id_.empty() ? file : accept(file, build_id_);
}

ElfPointer FileSearch::open_recorded_path(const FileTree& tree, const std::string& path,
                                          Diagnostics& refusals) const {
  if (!path.starts_with('/')) return nullptr;
  // Only a build id makes the host's file right for a guest, and a miss is no news.
  if (tree.role() == FileTree::Role::HostForGuest) {
    return build_id_.empty() ? nullptr : accept(tree.open(path), build_id_);
  }
  // What is there now in place of a deleted file is another file, unless a build id says not.
  if (was_deleted_ && build_id_.empty()) return nullptr;

  UniqueFd fd = tree.open(path);
  if (!fd && (errno == EACCES || errno == EMFILE || errno == ENOSYS)) {
    const std::string cause = errno_text(errno);
    refusals.count(kUnreadableFile, tree.shown(path), cause);
  }
  ElfPointer file = ElfFile::open(unpack_if_module(std::move(fd), path));
  return file && is_mapped_file(*file, tree, path, refusals) ? file : nullptr;
}

bool FileSearch::is_mapped_file(const ElfFile& file, const FileTree& tree, const std::string& path,
                                Diagnostics& refusals) const {
  const bool is_guests = tree.role() == FileTree::Role::Guest;
  if (build_id_.empty() ? !is_guests : file.build_id() == build_id_) return true;
  const std::string shown = tree.shown(path);
  const uint64_t size = file_size(file.fd());
  if (!build_id_.empty()) {
    refusals.count(is_guests ? kOtherGuestBuild : kOtherBuild, shown,
                   file.build_id().empty() ? "missing" : file.build_id().hex(), build_id_.hex());
  } else if (size == size_) {
    diagnostics_.count(kOnlySizeFits, shown);
    return true;
  } else if (size_ == 0) {
    refusals.count(kUncheckableFile, shown);
  } else {
    refusals.count(kOtherSize, shown, size, size_);
  }
  return false;
}

ElfPointer FileSearch::find_debug_file(const ElfFile& program) const {
  BestDebugFile best(&program);
  std::string refused;
  const auto has_linked_file = [&](const FileTree& tree) {
    return follow_debug_link(program, tree, best, refused);
  };
  if (!best.is_complete() && !search_by_build_id(program.build_id(), best) &&
      std::ranges::none_of(trees_, has_linked_file)) {
    best.offer(fetch(program.build_id(), ServedFile::Debug));
  }
  if (!best.file() && !refused.empty()) diagnostics_.count(kOtherDebugFile, refused, path_);
  if (!best.file() && best.misplaced()) {
    diagnostics_.count(kMisplacedDebugFile,
                       printable(read_link(path_of_fd(best.misplaced()->fd()))), printable(path_));
  }
  return best.file();
}

bool FileSearch::search_by_build_id(const BuildId& id, BestDebugFile& best) const {
  if (id.empty()) return false;
  const auto offer = [&](UniqueFd fd) { return best.offer(accept(std::move(fd), id)); };
  const auto offer_from = [&](const FileTree& tree) {
    return offer(tree.open_debug_file(id)) ||
           offer(tree.open(tree.debug_dir() + path_ + ".debug")) ||
           offer(tree.open(tree.debug_dir() + path_));
  };
  return offer(cache_.open(id, CachedFile::Debug)) || offer(cache_.open(id, CachedFile::Elf)) ||
         std::ranges::any_of(trees_, offer_from);
}

bool FileSearch::follow_debug_link(const ElfFile& program, const FileTree& tree,
                                   BestDebugFile& best, std::string& refused) const {
  ByteReader link = program.contents(".gnu_debuglink");
  const std::string_view name = link.c_string();
  link.skip(align_up(link.position(), 4) - link.position());
  const uint32_t crc = link.u32();
  const bool is_long_shot = tree.role() == FileTree::Role::HostForGuest;
  if (!link.ok() || !path_.starts_with('/') || (is_long_shot && build_id_.empty())) return false;

  const std::string beside(directory_name(path_));
  for (const std::string& folder : {beside, beside + "/.debug", tree.debug_dir() + beside}) {
    const std::string path = fmt::format("{}/{}", folder, base_name(name));
    if (path == path_) continue;
    ElfPointer file = ElfFile::open(tree.open(path));
    if (file && !is_linked_file(*file, program, crc)) {
      if (!is_long_shot) refused = tree.shown(path);
    } else if (best.offer(std::move(file))) {
      return true;
    }
  }
  return false;
}

ElfPointer FileSearch::find_shared_dwarf(const ElfFile& debug) const {
  ByteReader link = debug.contents(".gnu_debugaltlink");
  const std::string name(link.c_string());
  const BuildId id(link.rest());
  if (id.empty()) return find_supplement(debug);

  ElfPointer file = accept(cache_.open(id, CachedFile::Debug), id);
  for (const FileTree& tree : trees_) {
    if (!file) file = accept(tree.open_debug_file(id), id);
  }
  if (!file) {
    file =
        follow_dwz_link(debug, name, [&](const ElfFile& found) { return found.build_id() == id; });
  }
  if (!file) file = fetch(id, ServedFile::Debug);
  if (!file) diagnostics_.count(kNoSharedDwarf, path_, name, id.hex());
  return file;
}

ElfPointer FileSearch::find_supplement(const ElfFile& debug) const {
  const SupplementLink link(debug);
  if (link.name.empty() || link.is_supplement) return nullptr;
  const auto fits = [&](const ElfFile& found) {
    const SupplementLink own(found);
    return own.is_supplement && !own.checksum.empty() && own.checksum == link.checksum;
  };
  ElfPointer file = follow_dwz_link(debug, link.name, fits);
  if (!file) diagnostics_.count(kNoDwarfSupplement, printable(path_), printable(link.name));
  return file;
}

ElfPointer FileSearch::follow_dwz_link(const ElfFile& debug, const std::string& name,
                                       const std::function<bool(const ElfFile&)>& fits) const {
  for (const FileTree& tree : trees_) {
    // `debug` may be a copy in the cache.
    for (const std::string& folder :
         {tree.folder_of(debug.fd()), std::string(directory_name(path_))}) {
      ElfPointer file = ElfFile::open(
          tree.open(name.starts_with('/') ? name : fmt::format("{}/{}", folder, name)));
      if (file && fits(*file)) return file;
    }
  }
  return nullptr;
}

std::vector<FileTree> FileSearch::own_trees() const {
  std::vector<FileTree> trees = trees_;
  if (!guest_roots_.empty()) {
    trees.pop_back();
  } else {
    // A build folder is seldom part of the image that --symfs names.
    trees.emplace_back(trees_.back().role(), SearchPaths());
  }
  return trees;
}

ElfPointer FileSearch::fetch(const BuildId& id, ServedFile kind) const {
  std::optional<UniqueFd> fd = fetch_from_debuginfod(id, kind);
  if (!fd) diagnostics_.count(kNoDebuginfodLibrary);
  return fd ? accept(std::move(*fd), id) : nullptr;
}

}  // namespace kvmprof::symbols
