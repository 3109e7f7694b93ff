#include "kvmprof/output/archive/build_archive.h"

#include <sys/stat.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <map>
#include <memory>
#include <set>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file_copy.h"
#include "kvmprof/base/os/output_file.h"
#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/output/archive/bundle.h"
#include "kvmprof/output/output_counters.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/vdso.h"
#include "kvmprof/symbols/find/build_id_cache.h"

#include "archive/libarchive.h"

namespace kvmprof::output {
namespace {

constexpr size_t kTarPieceSize = size_t{256} << 10;
constexpr mode_t kPublicMode = 0644;

enum class TarKind : uint8_t { Archive, Bundle };

// Writes a compressed tar file that only its owner may read. The file gets its name in finish(), so
// a failure leaves an earlier one alone.
class TarFile {
 public:
  // GNU's format holds a name of any length as the bytes that it is, whatever the locale.
  TarFile(std::string path, TarKind kind)
      : file_(std::move(path)),
        tar_(LIBARCHIVE(archive_write_new)(), LIBARCHIVE(archive_write_free)) {
    if (!tar_) throw std::bad_alloc();
    file_.keep_messages_out();
    check(LIBARCHIVE(archive_write_set_format_gnutar)(tar_.get()));
    check(kind == TarKind::Bundle ? LIBARCHIVE(archive_write_add_filter_zstd)(tar_.get())
                                  : LIBARCHIVE(archive_write_add_filter_bzip2)(tar_.get()));
    check(LIBARCHIVE(archive_write_open_fd)(tar_.get(), file_.fd()));
  }

  void add_file(const std::string& name, int fd, bool keeps_time = false) {
    struct stat status{};
    if (fstat(fd, &status) != 0) fail_errno("cannot read {}", name);
    const auto size = static_cast<uint64_t>(status.st_size);
    add_header(name, S_IFREG | mode_for_copy_of(fd), size, nullptr,
               keeps_time ? status.st_mtime : time(nullptr));
    ByteBuffer buffer(kTarPieceSize);
    for (uint64_t offset = 0; offset < size; offset += buffer.size()) {
      const MutableBytes piece = MutableBytes(buffer).first(std::min(buffer.size(), size - offset));
      if (read_fully_at(fd, piece, offset) != piece.size()) fail("cannot read all of {}", name);
      write(piece);
    }
  }

  void add_file(const std::string& name, Bytes contents, mode_t mode = kPublicMode) {
    add_header(name, S_IFREG | mode, contents.size());
    write(contents);
  }

  void add_link(const std::string& name, const std::string& target) {
    add_header(name, S_IFLNK | ACCESSPERMS, 0, target.c_str());
  }

  // Returns the size.
  uint64_t finish() {
    check(LIBARCHIVE(archive_write_close)(tar_.get()));
    file_.commit();
    return static_cast<uint64_t>(LIBARCHIVE(archive_filter_bytes)(tar_.get(), -1));
  }

 private:
  void add_header(const std::string& name, mode_t mode, uint64_t size, const char* target = nullptr,
                  time_t modified = time(nullptr)) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(
        LIBARCHIVE(archive_entry_new)(), LIBARCHIVE(archive_entry_free));
    if (!entry) throw std::bad_alloc();
    LIBARCHIVE(archive_entry_copy_pathname)(entry.get(), name.c_str());
    LIBARCHIVE(archive_entry_copy_symlink)(entry.get(), target);
    LIBARCHIVE(archive_entry_set_mode)(entry.get(), mode);
    LIBARCHIVE(archive_entry_set_size)(entry.get(), static_cast<int64_t>(size));
    LIBARCHIVE(archive_entry_set_mtime)(entry.get(), modified, 0);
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

// Empty unless the running kernel has this build id, and shows its addresses.
std::string running_kallsyms(const BuildId& id) {
  if (id != ksyms::kernel_build_id()) return {};
  std::string text = try_read_file("/proc/kallsyms").value_or("");
  if (ksyms::find_kallsyms_address(text, "_etext").value_or(0) == 0) text.clear();
  return text;
}

struct BuildPacker {
  void add(const std::string& path, const BuildId& id) {
    if (!wants(path, id)) return;
    // In an old cache the entry is the file itself, whatever its kind.
    const bool is_kernel = path.starts_with("[kernel");
    const UniqueFd kallsyms = is_kernel ? cache.open(id, CachedFile::Kallsyms) : UniqueFd();
    if (is_kernel && !kallsyms && kind == TarKind::Bundle && pack_running_kernel(id)) return;
    pack(path, id, symbols::Binary::find(path, id, paths, diagnostics).get(), kallsyms);
  }

  void add(const resolve::Dso& dso) {
    using enum resolve::Dso::Kind;
    const resolve::Dso::Description& file = dso.description();
    if (file.needs_no_file) return;
    if (file.in_guest_program) {
      // An excerpt is in the recording already, and a guest's word must not get into a cache.
      if ((dso.binary() && dso.binary()->is_excerpt()) || dso.is_generated_in_guest()) return;
      if (wants(*file.path, file.build_id)) pack(*file.path, file.build_id, dso.binary(), {});
    } else if (file.kind == Module && file.path->starts_with('[') && !file.build_id.empty()) {
      // Only the search among kernels' files knows where a module of that name lies.
      if (wants(*file.path, file.build_id))
        pack(*file.path, file.build_id, dso.kernel_code().binary.get(), {});
    } else if (file.kind == File || file.kind == Jit || !file.build_id.empty()) {
      add(*file.path, file.build_id);
    }
  }

  bool pack_running_kernel(const BuildId& id) {
    const std::string text = running_kallsyms(id);
    if (text.empty()) return false;
    const std::string folder = symbols::cache_entry_folder(id, CachedFile::Kallsyms, {});
    tar.add_file(member(folder, CachedFile::Kallsyms), as_bytes(text), S_IRUSR | S_IWUSR);
    finish_build(id, folder);
    return true;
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
    const auto name = [&](CachedFile file) { return member(folder, file); };
    if (kallsyms) tar.add_file(name(CachedFile::Kallsyms), kallsyms.get());
    if (const symbols::ElfFile* const program = binary ? binary->program() : nullptr) {
      program->fd() >= 0 ? tar.add_file(name(code), program->fd())
                         : tar.add_file(name(code), symbols::own_vdso());
    }
    if (const symbols::ElfFile* const debug = binary ? binary->debug_file() : nullptr;
        debug && debug->fd() >= 0) {
      tar.add_file(name(CachedFile::Debug), debug->fd());
    }
    finish_build(id, folder);
  }

  std::string_view top() const { return kind == TarKind::Bundle ? kBundledCache : ""; }

  std::string member(const std::string& folder, CachedFile file) const {
    return fmt::format("{}{}/{}", top(), folder, symbols::cached_file_name(file));
  }

  void finish_build(const BuildId& id, const std::string& folder) {
    tar.add_link(std::string(top()) + symbols::build_id_path(id), "../../" + folder);
    packed.insert(id);
  }

  TarFile tar;
  TarKind kind;
  const symbols::SearchPaths& paths;
  Diagnostics& diagnostics;
  symbols::BuildIdCache cache{paths};
  std::set<BuildId> packed;
};

// The paths of the host's programs and JIT maps that have no build id, and gave names. A path that
// also stood for an earlier file is left out, since a reader could not tell the two apart.
std::set<std::string> paths_to_bundle(std::span<const resolve::Dso* const> sampled) {
  std::map<std::string, bool> serves;
  for (const resolve::Dso* const dso : sampled) {
    const resolve::Dso::Description& file = dso->description();
    const bool is_file =
        file.kind == resolve::Dso::Kind::File || file.kind == resolve::Dso::Kind::Jit;
    if (!is_file || file.in_guest_program || file.needs_no_file || !file.build_id.empty()) continue;
    serves.try_emplace(*file.path, true).first->second &= dso->symbols() != nullptr;
  }
  std::set<std::string> paths;
  for (const auto& [path, is_sound] : serves) {
    // No name may lead out of the folder in which tar unpacks, or onto another member.
    const bool is_plain = path.starts_with('/') &&
                          std::filesystem::path(path).lexically_normal().native() == path &&
                          !path.starts_with("//") && path.substr(1) != kBundledRecording &&
                          !path.substr(1).starts_with(kBundledCache);
    if (is_sound && is_plain) paths.insert(path);
  }
  return paths;
}

}  // namespace

ArchiveSummary write_build_archive(const std::string& path,
                                   std::span<const resolve::Dso* const> sampled,
                                   std::span<const perfdata::BuildIdEntry> listed,
                                   const symbols::SearchPaths& paths, Diagnostics& diagnostics) {
  BuildPacker packer{TarFile(path, TarKind::Archive), TarKind::Archive, paths, diagnostics};
  for (const resolve::Dso* const dso : sampled) packer.add(*dso);
  for (const perfdata::BuildIdEntry& entry : listed) packer.add(entry.path, entry.build_id);
  return {packer.packed.size(), packer.packed.empty() ? 0 : packer.tar.finish()};
}

ArchiveSummary write_bundle(const std::string& path, const std::string& recording,
                            std::vector<const resolve::Dso*> sampled,
                            std::span<const perfdata::BuildIdEntry> listed,
                            const symbols::SearchPaths& paths, Diagnostics& diagnostics) {
  BuildPacker packer{TarFile(path, TarKind::Bundle), TarKind::Bundle, paths, diagnostics};
  packer.tar.add_file(std::string(kBundledRecording), open_for_reading(recording).get(), true);
  for (const std::string& plain : paths_to_bundle(sampled)) {
    const UniqueFd file = paths.open(plain);
    if (!file) continue;
    packer.tar.add_file(plain.substr(1), file.get());
    std::erase_if(sampled, [&](const resolve::Dso* dso) {
      const resolve::Dso::Description& each = dso->description();
      return *each.path == plain && each.build_id.empty() && !each.in_guest_program;
    });
  }
  // A guest chooses its build ids, and must not take the place of a file of the host.
  std::ranges::stable_partition(
      sampled, [](const resolve::Dso* dso) { return !dso->description().in_guest_program; });
  for (const resolve::Dso* const dso : sampled) packer.add(*dso);
  for (const perfdata::BuildIdEntry& entry : listed) packer.add(entry.path, entry.build_id);
  return {packer.packed.size(), packer.tar.finish()};
}

}  // namespace kvmprof::output
