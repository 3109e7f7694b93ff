#include "kvmprof/output/archive/build_archive.h"

#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/vdso.h"

#include "archive/tar_file.h"

namespace kvmprof::output {

using symbols::CachedFile;

BuildArchive::BuildArchive(std::string path, const symbols::SearchPaths& paths,
                           Diagnostics& diagnostics)
    : tar_(std::make_unique<TarFile>(std::move(path))),
      paths_(paths),
      cache_(paths.cache_directory()),
      diagnostics_(diagnostics) {}

BuildArchive::~BuildArchive() = default;

void BuildArchive::add(const std::string& path, const BuildId& id) {
  if (!wants(path, id)) return;
  // In an old cache the entry is the file itself, whatever its kind.
  const UniqueFd kallsyms =
      path.starts_with("[kernel") ? cache_.open(id, CachedFile::Kallsyms) : UniqueFd();
  pack(path, id, symbols::Binary::find(path, id, paths_, diagnostics_).get(), kallsyms);
}

void BuildArchive::add(const resolve::Dso& dso) {
  using enum resolve::Dso::Kind;
  const resolve::Dso::Description& file = dso.description();
  if (file.in_guest_program) {
    if (wants(*file.path, file.build_id)) pack(*file.path, file.build_id, dso.binary(), {});
  } else if (file.kind == File || file.kind == Jit || !file.build_id.empty()) {
    add(*file.path, file.build_id);
  }
}

uint64_t BuildArchive::finish() { return tar_->finish(); }

bool BuildArchive::wants(const std::string& path, const BuildId& id) {
  if (id.empty()) diagnostics_.count(kNotArchivedWithoutId, path);
  return !id.empty() && !packed_.contains(id);
}

void BuildArchive::pack(const std::string& path, const BuildId& id, const symbols::Binary* binary,
                        const UniqueFd& kallsyms) {
  if (!kallsyms && !binary) return diagnostics_.count(kNotArchivedNotFound, path, id.hex());
  const bool is_vdso = path == symbols::kVdsoName || path == symbols::kVdso32Name;
  const CachedFile code = is_vdso ? CachedFile::Vdso : CachedFile::Elf;
  const std::string folder = symbols::cache_entry_folder(id, kallsyms ? CachedFile::Kallsyms : code,
                                                         is_vdso ? symbols::kVdsoName : path);
  const auto name = [&](CachedFile kind) {
    return fmt::format("{}/{}", folder, symbols::cached_file_name(kind));
  };
  if (kallsyms) tar_->add_file(name(CachedFile::Kallsyms), kallsyms.get());
  if (const symbols::ElfFile* const program = binary ? binary->program() : nullptr) {
    program->fd() >= 0 ? tar_->add_file(name(code), program->fd())
                       : tar_->add_file(name(code), symbols::own_vdso());
  }
  if (const symbols::ElfFile* const debug = binary ? binary->debug_file() : nullptr;
      debug && debug->fd() >= 0) {
    tar_->add_file(name(CachedFile::Debug), debug->fd());
  }
  tar_->add_link(symbols::build_id_path(id), "../../" + folder);
  packed_.insert(id);
}

}  // namespace kvmprof::output
