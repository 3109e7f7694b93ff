#include <algorithm>
#include <filesystem>
#include <set>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/perfdata/format/perf_names.h"
#include "kvmprof/perfdata/read/reader.h"
#include "kvmprof/resolve/sample_resolver.h"
#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/find/build_id_cache.h"
#include "kvmprof/symbols/find/cache_upkeep.h"

#include "commands.h"
#include "options/reading/reading_options.h"

namespace kvmprof::cli {
namespace {

using symbols::CachedFile;
using symbols::CacheEntry;

// What the command does to one cache. Each function fails with Error.
class CacheKeeper {
 public:
  CacheKeeper(Context& context, std::string root, bool is_verbose)
      : context_(context), root_(std::move(root)), is_verbose_(is_verbose) {}

  void add(const std::string& path) const { store(*open_build(path), path); }

  void update(const std::string& path) const {
    const auto file = open_build(path);
    remove_build(file->build_id());
    store(*file, path);
  }

  void remove(const std::string& path) const {
    if (!remove_build(open_build(path)->build_id())) tell_absence(path);
  }

  void purge(const std::string& path) const {
    const std::vector<CacheEntry> builds = symbols::list_builds_of(directory_, real_name(path));
    if (builds.empty()) tell_absence(path);
    for (const CacheEntry& entry : builds) remove_entry(entry);
  }

  void purge_all() const {
    for (const CacheEntry& entry : symbols::list_cache(directory_)) remove_entry(entry);
  }

  // As in perf, those whose original is still there.
  void list() const {
    uint64_t others = 0;
    for (const CacheEntry& entry : symbols::list_cache(directory_)) {
      if (is_verbose_ || is_current(entry)) {
        context_.out.print("{} {}\n", entry.build_id.hex(), printable(entry.name));
      } else {
        ++others;
      }
    }
    if (others > 0) {
      context_.messages.note("left out {} with no such original; -v lists all",
                             count_of(others, "build"));
    }
  }

  void list_missing(const std::string& recording) const {
    resolve::SampleResolver resolver(perfdata::open_recording(recording, context_.diagnostics),
                                     {.stacks = false, .on_progress = context_.show_progress},
                                     context_.diagnostics);
    std::set<std::pair<std::string, BuildId>> seen;
    const auto check = [&](const BuildId& id, const std::string& name) {
      if (!id.empty() && seen.emplace(name, id).second && !has(id))
        context_.out.print("{:<40} {}\n", id.hex(), printable(name));
    };
    const perfdata::Metadata& metadata = resolver.metadata();
    for (const perfdata::BuildIdEntry& entry : metadata.build_ids)
      check(entry.build_id, entry.path);
    if (!metadata.file.unfinished && metadata.file.has(perfdata::Feature::BuildIds)) return;
    resolve::SampleSink no_sink;
    resolver.run(no_sink);
    for (const resolve::Dso* const dso : resolver.store().hit_dsos())
      check(dso->description().build_id, *dso->description().path);
  }

 private:
  UniqueFd open_original(const std::string& path) const {
    return root_.empty() ? open_regular_file(path) : open_regular_file_in(root_, path);
  }

  // The path that a map record would have. The file itself may be gone.
  std::string real_name(const std::string& path) const {
    if (path.starts_with('[')) return path;
    if (!root_.empty()) return ("/" / std::filesystem::path(path)).lexically_normal();
    std::error_code error;
    return std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
  }

  std::shared_ptr<const symbols::ElfFile> open_build(const std::string& path) const {
    UniqueFd fd = open_original(path);
    if (!fd) fail_errno("cannot open {}", path);
    auto file = symbols::ElfFile::open(std::move(fd));
    if (!file) fail("{} is no ELF file", path);
    if (file->build_id().empty()) fail("{} has no build id", path);
    return file;
  }

  void store(const symbols::ElfFile& file, const std::string& path) const {
    const CacheEntry entry{file.build_id(), real_name(path)};
    const auto keep = [&](const symbols::ElfFile& part, CachedFile kind) {
      if (!cache_.store(entry.build_id, kind, entry.name, part.fd()))
        fail_errno("cannot add {} to {}", path, directory_);
    };
    keep(file, file.has_code() ? CachedFile::Elf : CachedFile::Debug);
    const auto debug = symbols::ElfFile::open(open_original(fmt::format(
        "{}/{}.debug", symbols::SearchPaths().debug_dir, symbols::build_id_path(entry.build_id))));
    if (debug && debug->build_id() == entry.build_id) keep(*debug, CachedFile::Debug);
    tell("added", entry);
  }

  bool remove_build(const BuildId& id) const {
    const std::vector<CacheEntry> entries = symbols::list_cache(directory_);
    const auto found = std::ranges::find(entries, id, &CacheEntry::build_id);
    if (found != entries.end()) remove_entry(*found);
    return found != entries.end();
  }

  void remove_entry(const CacheEntry& entry) const {
    if (!symbols::remove_from_cache(directory_, entry))
      fail_errno("cannot remove {} from {}", entry.build_id.hex(), directory_);
    tell("removed", entry);
  }

  bool is_current(const CacheEntry& entry) const {
    if (entry.name == perfdata::kHostKernelName) return ksyms::kernel_build_id() == entry.build_id;
    const auto file =
        entry.name.starts_with('/') ? symbols::ElfFile::open(open_original(entry.name)) : nullptr;
    return file && file->build_id() == entry.build_id;
  }

  bool has(const BuildId& id) const {
    const auto is_sound = [&](CachedFile kind) {
      const auto file = symbols::ElfFile::open(cache_.open(id, kind));
      return file && file->build_id() == id;
    };
    return is_sound(CachedFile::Elf) || is_sound(CachedFile::Vdso) ||
           cache_.open(id, CachedFile::Kallsyms);
  }

  void tell(std::string_view deed, const CacheEntry& entry) const {
    if (is_verbose_)
      context_.messages.note("{} {} {}", deed, entry.build_id.hex(), printable(entry.name));
  }

  void tell_absence(const std::string& path) const {
    context_.messages.note("{} was not in the cache", printable(path));
  }

  Context& context_;
  const std::string& directory_ = context_.buildid_dir;
  symbols::BuildIdCache cache_{directory_};
  std::string root_;  // empty for our own
  bool is_verbose_;
};

class BuildIdCacheCommand : public Command {
 public:
  void declare(Options& options) override {
    declare_files(options, "-a,--add", "copy these programs or debug files to the cache", to_add_);
    declare_files(options, "-r,--remove", "remove the present build of each file", to_remove_);
    declare_files(options, "-p,--purge", "remove all builds of each path", to_purge_);
    options.flag("-P,--purge-all", "remove all builds", purges_all_);
    declare_files(options, "-u,--update", "replace the copy of each file", to_update_);
    options.flag("-l,--list", "list the builds whose original is still there; with -v, all",
                 lists_);
    options.value("-M,--missing", kFileValue, "list a recording's builds that the cache lacks",
                  recording_);
    options.value("--target-ns", "PID", "take paths as this process sees them",
                  [this](std::string_view text) {
                    root_ = fmt::format("/proc/{}/root", integer_value(text, 1, INT32_MAX));
                  });
    options.flag("-v,--verbose", "tell of each build that is added or removed", is_verbose_);
    declare_force(options);
  }

  int run(const Arguments& /*operands*/, Context& context) override {
    const bool has_other_work = !to_add_.empty() || !to_remove_.empty() || !to_purge_.empty() ||
                                !to_update_.empty() || purges_all_ || !recording_.empty();
    if (lists_ && has_other_work) fail_usage("--list goes with no other action");
    if (!lists_ && !has_other_work) fail_usage("choose from -a, -r, -p, -P, -u, -l and -M");
    const CacheKeeper keeper(context, root_, is_verbose_);
    int status = 0;
    const auto for_each = [&](const Arguments& paths, auto action) {
      for (const std::string& path : paths) {
        try {
          std::invoke(action, keeper, path);
        } catch (const Error& error) {
          context.messages.print(printable(error.what()));
          status = 1;
        }
      }
    };
    if (lists_) keeper.list();
    for_each(to_add_, &CacheKeeper::add);
    for_each(to_remove_, &CacheKeeper::remove);
    for_each(to_purge_, &CacheKeeper::purge);
    if (purges_all_) keeper.purge_all();
    if (!recording_.empty()) keeper.list_missing(recording_);
    for_each(to_update_, &CacheKeeper::update);
    return status;
  }

 private:
  static void declare_files(Options& options, std::string_view names, std::string_view help,
                            Arguments& paths) {
    options.value(names, {"FILE,...", Completion::File}, help, [&paths](std::string_view list) {
      for (const std::string_view path : split(list, ',')) paths.emplace_back(path);
    });
    options.repeatable();
  }

  Arguments to_add_;
  Arguments to_remove_;
  Arguments to_purge_;
  Arguments to_update_;
  std::string recording_;
  std::string root_;
  bool purges_all_ = false;
  bool lists_ = false;
  bool is_verbose_ = false;
};

}  // namespace

const CommandInfo kBuildIdCacheCommand = {
    .name = "buildid-cache",
    .summary = "Add, list and remove the copies of programs in the build-id cache",
    .examples =
        "kvmprof buildid-cache -a /usr/bin/qemu-system-x86_64\n"
        "kvmprof buildid-cache -M perf.data\n"
        "kvmprof buildid-cache --purge-all",
    .paged = true,
    .make = make_command<BuildIdCacheCommand>,
};

}  // namespace kvmprof::cli
