#include "kvmprof/output/archive/build_archive.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <memory>
#include <set>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/output_file.h"
#include "kvmprof/base/os/shared_library.h"
#include "kvmprof/output/output_counters.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/vdso.h"
#include "kvmprof/symbols/find/build_id_cache.h"

// Linking to the library would have it, libxml2 and ICU loaded at every start of kvmprof.
#define LIBARCHIVE(name) SharedLibrary("libarchive.so.13").function<decltype(name)>(#name)

namespace kvmprof::output {
namespace {

constexpr size_t kTarPieceSize = size_t{256} << 10;
constexpr mode_t kPublicMode = 0644;

// Writes a .tar.bz2 that only its owner may read. The file gets its name in finish(), so a failure
// leaves an earlier one alone.
class TarFile {
 public:
  // GNU's format holds a name of any length as the bytes that it is, whatever the locale.
  explicit TarFile(std::string path)
      : file_(std::move(path)),
        tar_(LIBARCHIVE(archive_write_new)(), LIBARCHIVE(archive_write_free)) {
    if (!tar_) throw std::bad_alloc();
    check(LIBARCHIVE(archive_write_set_format_gnutar)(tar_.get()));
    check(LIBARCHIVE(archive_write_add_filter_bzip2)(tar_.get()));
    check(LIBARCHIVE(archive_write_open_fd)(tar_.get(), file_.fd()));
  }

  void add_file(const std::string& name, int fd) {
    struct stat status{};
    if (fstat(fd, &status) != 0) fail_errno("cannot read {}", name);
    const auto size = static_cast<uint64_t>(status.st_size);
    // The copy must not be open to more users than the original is.
    add_header(name, S_IFREG | ((status.st_mode & S_IROTH) != 0 ? kPublicMode : S_IRUSR | S_IWUSR),
               size);
    ByteBuffer buffer(kTarPieceSize);
    for (uint64_t offset = 0; offset < size; offset += buffer.size()) {
      const MutableBytes piece = MutableBytes(buffer).first(std::min(buffer.size(), size - offset));
      if (read_fully_at(fd, piece, offset) != piece.size()) fail("cannot read all of {}", name);
      write(piece);
    }
  }

  void add_file(const std::string& name, Bytes contents) {
    add_header(name, S_IFREG | kPublicMode, contents.size());
    write(contents);
  }

  void add_link(const std::string& name, const std::string& target) {
    add_header(name, S_IFLNK | ACCESSPERMS, 0, target.c_str());
  }

  // Returns the size.
  uint64_t finish() {
    check(LIBARCHIVE(archive_write_close)(tar_.get()));
    file_.commit();
    return file_size(file_.fd());
  }

 private:
  void add_header(const std::string& name, mode_t mode, uint64_t size,
                  const char* target = nullptr) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(
        LIBARCHIVE(archive_entry_new)(), LIBARCHIVE(archive_entry_free));
    if (!entry) throw std::bad_alloc();
    LIBARCHIVE(archive_entry_copy_pathname)(entry.get(), name.c_str());
    LIBARCHIVE(archive_entry_copy_symlink)(entry.get(), target);
    LIBARCHIVE(archive_entry_set_mode)(entry.get(), mode);
    LIBARCHIVE(archive_entry_set_size)(entry.get(), static_cast<int64_t>(size));
    LIBARCHIVE(archive_entry_set_mtime)(entry.get(), time(nullptr), 0);
    check(LIBARCHIVE(archive_write_header)(tar_.get(), entry.get()));
  }

  void write(Bytes bytes) {
    check(LIBARCHIVE(archive_write_data)(tar_.get(), bytes.data(), bytes.size()));
  }

  void check(int64_t result) const {
    if (result >= 0) return;
    const int code = LIBARCHIVE(archive_errno)(tar_.get());
    const char* const text = LIBARCHIVE(archive_error_string)(tar_.get());
    fail("cannot write {}: {}", file_.name(),
         code > 0 || text == nullptr ? errno_text(code) : text);
  }

  OutputFile file_;
  std::unique_ptr<archive, int (*)(archive*)> tar_;
};

using symbols::CachedFile;

struct BuildPacker {
  void add(const std::string& path, const BuildId& id) {
    if (!wants(path, id)) return;
    // In an old cache the entry is the file itself, whatever its kind.
    const UniqueFd kallsyms =
        path.starts_with("[kernel") ? cache.open(id, CachedFile::Kallsyms) : UniqueFd();
    pack(path, id, symbols::Binary::find(path, id, paths, diagnostics).get(), kallsyms);
  }

  void add(const resolve::Dso& dso) {
    using enum resolve::Dso::Kind;
    const resolve::Dso::Description& file = dso.description();
    if (file.in_guest_program) {
      // An excerpt is in the recording already, and a guest's word must not get into a cache.
      const symbols::ElfFile* const program = dso.binary() ? dso.binary()->program() : nullptr;
      if ((program && program->is_excerpt()) || dso.is_generated_in_guest()) return;
      if (wants(*file.path, file.build_id)) pack(*file.path, file.build_id, dso.binary(), {});
    } else if (file.kind == File || file.kind == Jit || !file.build_id.empty()) {
      add(*file.path, file.build_id);
    }
  }

  bool wants(const std::string& path, const BuildId& id) {
    if (id.empty()) diagnostics.count(kNotArchivedWithoutId, path);
    return !id.empty() && !packed.contains(id);
  }

  void pack(const std::string& path, const BuildId& id, const symbols::Binary* binary,
            const UniqueFd& kallsyms) {
    if (!kallsyms && !binary) return diagnostics.count(kNotArchivedNotFound, path, id.hex());
    const bool is_vdso = path == symbols::kVdsoName || path == symbols::kVdso32Name;
    const CachedFile code = is_vdso ? CachedFile::Vdso : CachedFile::Elf;
    const std::string folder = symbols::cache_entry_folder(
        id, kallsyms ? CachedFile::Kallsyms : code, is_vdso ? symbols::kVdsoName : path);
    const auto name = [&](CachedFile kind) {
      return fmt::format("{}/{}", folder, symbols::cached_file_name(kind));
    };
    if (kallsyms) tar.add_file(name(CachedFile::Kallsyms), kallsyms.get());
    if (const symbols::ElfFile* const program = binary ? binary->program() : nullptr) {
      program->fd() >= 0 ? tar.add_file(name(code), program->fd())
                         : tar.add_file(name(code), symbols::own_vdso());
    }
    if (const symbols::ElfFile* const debug = binary ? binary->debug_file() : nullptr;
        debug && debug->fd() >= 0) {
      tar.add_file(name(CachedFile::Debug), debug->fd());
    }
    tar.add_link(symbols::build_id_path(id), "../../" + folder);
    packed.insert(id);
  }

  TarFile tar;
  const symbols::SearchPaths& paths;
  Diagnostics& diagnostics;
  symbols::BuildIdCache cache{paths.cache_directory()};
  std::set<BuildId> packed;
};

}  // namespace

ArchiveSummary write_build_archive(const std::string& path,
                                   std::span<const resolve::Dso* const> sampled,
                                   std::span<const perfdata::BuildIdEntry> listed,
                                   const symbols::SearchPaths& paths, Diagnostics& diagnostics) {
  BuildPacker packer{TarFile(path), paths, diagnostics};
  for (const resolve::Dso* const dso : sampled) packer.add(*dso);
  for (const perfdata::BuildIdEntry& entry : listed) packer.add(entry.path, entry.build_id);
  return {packer.packed.size(), packer.packed.empty() ? 0 : packer.tar.finish()};
}

}  // namespace kvmprof::output
