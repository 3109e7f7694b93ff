#include "kvmprof/output/archive/build_archive.h"

#include <set>

#include "kvmprof/output/output_counters.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/vdso.h"
#include "kvmprof/symbols/find/build_id_cache.h"

#include "archive/tar_file.h"

namespace kvmprof::output {
namespace {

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
