#include <set>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/archive/tar_file.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/vdso.h"
#include "kvmprof/symbols/find/build_id_cache.h"

#include "commands.h"
#include "hit_files.h"
#include "options/reading/reading_options.h"
#include "options/symbol_options.h"

namespace kvmprof::cli {
namespace {

// Puts the files of each build where a build-id cache has them.
class Packer {
 public:
  Packer(output::TarFile& tar, const symbols::SearchPaths& paths, Diagnostics& diagnostics)
      : tar_(tar), paths_(paths), cache_(paths.cache_directory()), diagnostics_(diagnostics) {}

  void add(const std::string& path, const BuildId& id) {
    if (!wants(path, id)) return;
    // In an old cache the entry is the file itself, whatever its kind.
    const UniqueFd kallsyms =
        path.starts_with("[kernel") ? cache_.open(id, symbols::CachedFile::Kallsyms) : UniqueFd();
    pack(path, id, symbols::Binary::find(path, id, paths_, diagnostics_).get(), kallsyms);
  }

  void add_guest_file(const resolve::Dso& dso) {
    const resolve::Dso::Description& file = dso.description();
    if (wants(*file.path, file.build_id)) pack(*file.path, file.build_id, dso.binary(), {});
  }

  size_t count() const { return packed_.size(); }

 private:
  bool wants(const std::string& path, const BuildId& id) {
    if (id.empty())
      diagnostics_.add("left out {}: the recording has no build id for it", printable(path));
    return !id.empty() && !packed_.contains(id);
  }

  void pack(const std::string& path, const BuildId& id, const symbols::Binary* binary,
            const UniqueFd& kallsyms) {
    if (!kallsyms && !binary) {
      return diagnostics_.add("left out {}: found no file with build id {}", printable(path),
                              id.hex());
    }
    const bool is_vdso = path == symbols::kVdsoName || path == symbols::kVdso32Name;
    const symbols::CachedFile code = is_vdso ? symbols::CachedFile::Vdso : symbols::CachedFile::Elf;
    const std::string folder = symbols::cache_entry_folder(
        id, kallsyms ? symbols::CachedFile::Kallsyms : code, is_vdso ? symbols::kVdsoName : path);
    const auto name = [&](symbols::CachedFile kind) {
      return fmt::format("{}/{}", folder, symbols::cached_file_name(kind));
    };
    if (kallsyms) tar_.add_file(name(symbols::CachedFile::Kallsyms), kallsyms.get());
    if (const symbols::ElfFile* const program = binary ? binary->program() : nullptr) {
      if (program->fd() >= 0) {
        tar_.add_file(name(code), program->fd());
      } else {
        tar_.add_file(name(code), symbols::own_vdso());
      }
    }
    if (const symbols::ElfFile* const debug = binary ? binary->debug_file() : nullptr;
        debug && debug->fd() >= 0) {
      tar_.add_file(name(symbols::CachedFile::Debug), debug->fd());
    }
    tar_.add_link(symbols::build_id_path(id), "../../" + folder);
    packed_.insert(id);
  }

  output::TarFile& tar_;
  const symbols::SearchPaths& paths_;
  symbols::BuildIdCache cache_;
  Diagnostics& diagnostics_;
  std::set<BuildId> packed_;
};

class ArchiveCommand : public Command {
 public:
  void declare(Options& options) override {
    options.value("--symfs", kFolderValue, "look for the host's files under DIR", paths_.symfs);
    declare_guest_roots(options, guest_files_);
    declare_guest_mount(options, guest_files_);
    declare_jobs(options, jobs_);
  }

  int run(const Arguments& operands, Context& context) override {
    if (operands.size() > 1) fail_usage("archive takes one recording");
    const std::string input = operands.empty() ? context.default_file : operands.front();
    if (input == "-") fail_usage("the archive is named after the recording; save that to a file");
    paths_.buildid_dir = context.buildid_dir;
    resolve::Session session(input,
                             {.paths = paths_,
                              .kernel_files = guest_files_,
                              .jobs = jobs_,
                              .on_progress = context.show_progress},
                             context.diagnostics);

    const std::string output = input.substr(0, input.find_last_not_of('/') + 1) + ".tar.bz2";
    output::TarFile tar(output);
    Packer packer(tar, paths_, context.diagnostics);
    for (const resolve::Dso* const dso : find_hit_files(session)) {
      const resolve::Dso::Description& file = dso->description();
      if (file.in_guest_program) {
        packer.add_guest_file(*dso);
      } else if (file.kind == resolve::Dso::Kind::File || file.kind == resolve::Dso::Kind::Jit ||
                 !file.build_id.empty()) {
        packer.add(*file.path, file.build_id);
      }
    }
    for (const perfdata::BuildIdEntry& entry : session.metadata().build_ids)
      packer.add(entry.path, entry.build_id);
    if (packer.count() == 0) fail("found none of the files of {} by build id", input);

    const uint64_t size = tar.finish();
    context.diagnostics.add(
        "{}, {} written to {}; unpack it with: mkdir -p ~/.debug && tar xf {} -C ~/.debug",
        count_of(packer.count(), "build"), human_size(size), output, base_name(output));
    return 0;
  }

 private:
  symbols::SearchPaths paths_;
  ksyms::KernelFiles guest_files_;
  size_t jobs_ = 1;
};

}  // namespace

const CommandInfo kArchiveCommand = {
    .name = "archive",
    .operands = {"[FILE]", Completion::File},
    .summary = "Pack the programs and symbols that a recording needs on another machine",
    .examples = "kvmprof archive\nkvmprof archive --guestroot web1=/mnt/web1 web1.data",
    .make = make_command<ArchiveCommand>,
};

}  // namespace kvmprof::cli
