#include "build_id_survey.h"

#include <sys/utsname.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/inject/inject_counters.h"
#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/perfdata/format/inode.h"
#include "kvmprof/perfdata/format/perf_names.h"
#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/symbols/elf/elf_file.h"
#include "kvmprof/symbols/elf/vdso.h"
#include "kvmprof/symbols/find/build_id_cache.h"
#include "kvmprof/symbols/jit/jit_dump.h"
#include "kvmprof/symbols/jit/runtime_files.h"

namespace kvmprof::inject {
namespace {

using perfdata::CpuMode;

// As Dso has it.
std::string sampled_name_of(CpuMode mode, const std::string& path) {
  const std::string module = perfdata::is_kernel(mode) ? perfdata::module_name(path) : "";
  return printable(module.empty() ? path : "[" + module + "]");
}

BuildId id_of_own_vdso() {
  const Bytes image = symbols::own_vdso();
  const auto elf = symbols::ElfFile::from_bytes(ByteBuffer(image.begin(), image.end()));
  return elf ? elf->build_id() : BuildId();
}

}  // namespace

void cache_file(const perfdata::BuildIdEntry& entry, int fd, const symbols::SearchPaths& paths,
                Diagnostics& diagnostics) {
  const symbols::BuildIdCache cache(paths.buildid_dir);
  if (!cache.store(entry.build_id, symbols::CachedFile::Elf, entry.path, fd))
    diagnostics.count(kInjectedButNotCached, printable(paths.buildid_dir), errno_text(errno));
}

BuildIdSurvey::BuildIdSurvey(std::unique_ptr<perfdata::RecordSource> source,
                             const InjectionSettings& settings, Diagnostics& diagnostics)
    : scope_(settings.build_ids),
      paths_(settings.paths),
      diagnostics_(diagnostics),
      resolver_(std::move(source),
                {.resolved = settings.build_ids == BuildIdScope::Sampled ? resolve::Resolved::All
                                                                         : resolve::Resolved::None,
                 .paths = settings.paths,
                 .foresees_owners = false,
                 .on_progress = settings.on_progress},
                untold_) {
  resolver_.run(*this);
  // A hardware trace may have run through any of the files.
  if (scope_ == BuildIdScope::Sampled &&
      resolver_.source().statistics().records.contains(perfdata::RecordType::Auxtrace))
    scope_ = BuildIdScope::Mapped;
}

void BuildIdSurvey::on_sideband(const perfdata::Record& /*record*/,
                                const perfdata::Sideband& decoded, Name /*comm*/) {
  const auto* const map = std::get_if<perfdata::MmapRecord>(&decoded.what);
  if (map == nullptr || !map->executable || map->mode == CpuMode::GuestUser) return;
  MappedCode code{perfdata::is_guest(map->mode) ? map->pid : perfdata::kHostMachine, map->mode,
                  std::string(map->path), map->inode, map->build_id};
  if (!perfdata::is_kernel(map->mode)) {
    if (symbols::is_anonymous(map->path) || symbols::is_jit_dump_path(map->path)) return;
    if (symbols::is_32_bit_vdso(map->path, map->start)) code.path = symbols::kVdso32Name;
  } else if (perfdata::is_kernel_image(map->path)) {
    // The name of a symbol follows the bracket.
    code.path = map->path.substr(0, map->path.find(']') + 1);
  }
  mapped_.insert(std::move(code));
}

void BuildIdSurvey::on_extension(const perfdata::Extension& extension, uint64_t /*time*/) {
  if (const auto* const file = std::get_if<perfdata::FileIdentity>(&extension))
    identities_[{file->machine, file->path, file->inode}] = file->build_id;
}

std::set<std::string> BuildIdSurvey::sampled_names() {
  std::set<std::string> names;
  for (const resolve::Dso* const dso : resolver_.store().hit_dsos()) {
    const resolve::Dso::Description& it = dso->description();
    if (!it.in_guest_program)
      names.insert(it.kind == resolve::Dso::Kind::File ? *it.path : *it.short_name);
  }
  return names;
}

std::vector<perfdata::BuildIdEntry> BuildIdSurvey::missing_entries() {
  if (scope_ == BuildIdScope::None) return {};
  const std::set<std::string> sampled = sampled_names();
  std::set<std::pair<int32_t, std::string>> listed;
  for (const perfdata::BuildIdEntry& entry : metadata().build_ids) {
    // With a vmlinux at hand, perf lists the kernel under that file's path.
    const bool is_image =
        entry.mode == CpuMode::Kernel && perfdata::module_name(entry.path).empty();
    listed.emplace(entry.machine, is_image ? perfdata::kHostKernelName : entry.path);
    cache(entry);
  }
  std::vector<perfdata::BuildIdEntry> entries;
  std::set<std::tuple<int32_t, std::string, BuildId>> added;
  for (const MappedCode& code : mapped_) {
    const bool is_wanted = scope_ == BuildIdScope::Mapped || code.mode == CpuMode::GuestKernel ||
                           sampled.contains(sampled_name_of(code.mode, code.path));
    if (!is_wanted || listed.contains({code.machine, code.path})) continue;
    BuildId id = told_id(code);
    if (id.empty() && !perfdata::is_guest(code.mode)) id = present_id(code);
    if (id.empty() || !added.emplace(code.machine, code.path, id).second) continue;
    cache(entries.emplace_back(perfdata::BuildIdEntry{code.machine, code.mode, id, code.path}));
  }
  return entries;
}

BuildId BuildIdSurvey::told_id(const MappedCode& code) const {
  if (!code.build_id.empty()) return code.build_id;
  const auto found = identities_.find({code.machine, code.path, code.inode});
  return found == identities_.end() ? BuildId() : found->second;
}

BuildId BuildIdSurvey::present_id(const MappedCode& code) const {
  utsname names{};
  uname(&names);
  const bool is_here = metadata().hostname.empty() || metadata().hostname == names.nodename;
  const bool is_file = code.mode != CpuMode::Kernel && code.path.starts_with('/');
  const bool is_vouched_for = is_file && !paths_.symfs.empty();
  if (!is_here && !is_vouched_for) {
    diagnostics_.count(kBuildIdsOfAnotherMachine, printable(metadata().hostname));
    return {};
  }
  BuildId id;
  if (is_file) {
    UniqueFd file = paths_.open(code.path);
    if (file && (is_vouched_for || code.inode.number == 0 ||
                 perfdata::has_inode_number(file.get(), code.inode))) {
      const auto elf = symbols::ElfFile::open(std::move(file));
      return elf ? elf->build_id() : BuildId();
    }
  } else if (code.mode != CpuMode::Kernel && code.path != symbols::kVdsoName) {
    return {};  // such as [vsyscall]
  } else if (metadata().os_release == names.release) {
    const std::string module = perfdata::module_name(code.path);
    id = code.mode != CpuMode::Kernel ? id_of_own_vdso()
         : module.empty()             ? ksyms::kernel_build_id()
                                      : ksyms::module_build_id(module);
  }
  if (id.empty()) diagnostics_.count(kNoBuildIdToInject, printable(code.path));
  return id;
}

void BuildIdSurvey::cache(const perfdata::BuildIdEntry& entry) const {
  if (entry.machine != perfdata::kHostMachine || !entry.path.starts_with('/')) return;
  const auto elf = symbols::ElfFile::open(paths_.open(entry.path));
  if (elf && elf->build_id() == entry.build_id) cache_file(entry, elf->fd(), paths_, diagnostics_);
}

}  // namespace kvmprof::inject
