#include "store/dso_catalog.h"

#include <algorithm>
#include <array>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/symbols/elf/jit_map.h"
#include "kvmprof/symbols/elf/vdso.h"

#include "machines/kernel_maps.h"

namespace kvmprof::resolve {
namespace {

bool is_anonymous(std::string_view path) {
  constexpr auto kPrefixes = std::to_array<std::string_view>(
      {"//anon", "/dev/zero", "/anon_hugepage", "[stack", "[heap]", "/SYSV", "[anon:"});
  return std::ranges::any_of(kPrefixes, [&](auto prefix) { return path.starts_with(prefix); });
}

template <typename Map>
Map::mapped_type find_or_none(const Map& map, const typename Map::key_type& key) {
  const auto found = map.find(key);
  return found == map.end() ? typename Map::mapped_type() : found->second;
}

// One file has endless roundabout paths, which the kernel never writes. They must not each load it.
std::string usual_spelling(const std::string& path, const symbols::SearchPaths& paths) {
  constexpr std::array kDetours = {"//", "/./", "/../", "/proc/", "/dev/fd/", "/sys/"};
  const auto is_taken = [&](const char* detour) { return path.find(detour) != std::string::npos; };
  if (std::ranges::none_of(kDetours, is_taken)) return path;
  const UniqueFd file = paths.open(path);
  return file ? read_link(path_of_fd(file.get())) : path;
}

}  // namespace

DsoCatalog::DsoCatalog(perfdata::Reader& reader, const symbols::SearchPaths& paths, NamePool& names,
                       Diagnostics& diagnostics)
    : paths_(paths),
      names_(names),
      diagnostics_(diagnostics),
      has_32_bit_vdso_(reader.metadata().arch == "x86_64" || reader.metadata().arch == "aarch64"),
      files_(reader, paths) {
  for (const perfdata::BuildIdEntry& entry : reader.metadata().build_ids) {
    if (!perfdata::is_kernel(entry.mode)) continue;
    // With a vmlinux at hand, perf lists the kernel under that file's path.
    const bool is_image = module_name(entry.path).empty();
    learn({entry.machine, is_image ? kHostKernelName : entry.path, {}, entry.build_id});
  }
}

void DsoCatalog::learn(const perfdata::FileIdentity& identity) {
  if (identity.machine == perfdata::kHostMachine) files_.learn(identity);
  const std::string module = module_name(identity.path);
  if (!module.empty() || is_kernel_image(identity.path)) {
    kernel_parts_[{identity.machine, module}] = identity;
  }
}

BuildId DsoCatalog::kernel_build_id(int32_t machine) const {
  return module_identity(machine, "").build_id;
}

perfdata::FileIdentity DsoCatalog::module_identity(int32_t machine, std::string_view module) const {
  return find_or_none(kernel_parts_, {machine, std::string(module)});
}

Mapping DsoCatalog::user_mapping(const perfdata::MmapRecord& map) {
  const AddressRange range = range_of(map.start, map.size);
  const std::string path(has_32_bit_vdso_ && symbols::is_32_bit_vdso(map.path, map.start)
                             ? symbols::kVdso32Name
                             : map.path);
  if (is_anonymous(path) && map.executable) {
    const auto load = [this, pid = map.pid] {
      return Dso::Contents{.symbols = {symbols::read_jit_map(pid, paths_, diagnostics_)}};
    };
    return {range, map.start,
            user_dso(Dso::Kind::Jit, fmt::format("/tmp/perf-{}.map", map.pid),
                     fmt::format("[JIT] tid {}", map.pid), {}, load)};
  }
  if (is_anonymous(path)) {
    const auto load = [] { return Dso::Contents(); };
    return {range, map.start, user_dso(Dso::Kind::Memory, path, base_name(path), {}, load)};
  }
  // Old kernels report the vdso's address as its offset.
  return {range, map.path == symbols::kVdsoName ? 0 : map.file_offset, file_dso(path, map)};
}

const Dso* DsoCatalog::file_dso(const std::string& path, const perfdata::MmapRecord& map) {
  FileIdentities::Verdict verdict{.build_id = map.build_id};
  if (map.build_id.empty()) verdict = files_.identify(path, map.inode, map.executable);
  const auto load = [this, path, verdict] {
    if (verdict.doubt == FileIdentities::Doubt::None) {
      return Dso::Contents{.binary =
                               symbols::Binary::find(path, verdict.build_id, paths_, diagnostics_)};
    }
    diagnostics_.add(
        "no symbols for some samples in {}: {}; `kvmprof record` keeps such files by build id",
        printable(path),
        verdict.doubt == FileIdentities::Doubt::Replaced
            ? "the file that was mapped has been replaced"
            : "several files had that path");
    return Dso::Contents();
  };
  return user_dso(Dso::Kind::File, path, base_name(path), verdict, load);
}

Mapping DsoCatalog::guest_mapping(const perfdata::GuestMap& map, std::vector<std::string> roots) {
  const AddressRange range{map.start, map.end};
  if (map.path.empty()) return {range};
  if (is_anonymous(map.path)) {
    return {range, map.start, guest_dso(Dso::Kind::Jit, {.path = map.path})};
  }
  return {range, map.file_offset,
          guest_dso(Dso::Kind::File, {map.path, map.build_id, map.file_size, std::move(roots)})};
}

const Dso* DsoCatalog::guest_dso(Dso::Kind kind, const symbols::GuestFile& file) {
  const Dso*& dso = guest_dsos_[file];
  if (dso) return dso;
  const bool is_file = kind == Dso::Kind::File;
  const Dso::Description description{.kind = kind,
                                     .path = shown(file.path),
                                     .short_name = shown(is_file ? base_name(file.path) : "[JIT]"),
                                     .build_id = file.build_id,
                                     .in_guest_program = true};
  dso = &dsos_.emplace_back(description, [this, file, is_file] {
    return Dso::Contents{.binary =
                             is_file ? symbols::Binary::find(file, paths_, diagnostics_) : nullptr};
  });
  return dso;
}

std::vector<const Dso*> DsoCatalog::guest_files() const {
  std::vector<const Dso*> files;
  for (const auto& [file, dso] : guest_dsos_) {
    if (dso->kind() == Dso::Kind::File) files.push_back(dso);
  }
  return files;
}

Mapping DsoCatalog::kernel_mapping(const KernelPart& part,
                                   std::function<symbols::PlacedSymbols()> load,
                                   Dso::CodeSearch search) {
  const Dso::Description description{
      .kind = part.kind,
      .path = shown(part.path),
      .short_name = shown(part.short_name),
      .build_id = part.build_id,
      .load_address = part.kind == Dso::Kind::Module ? part.range.start : 0};
  const Dso& dso = dsos_.emplace_back(
      description, [load = std::move(load)] { return Dso::Contents{.symbols = load()}; },
      std::move(search));
  return {part.range, part.range.start, &dso};
}

void DsoCatalog::renew(const TableCompactor& compactor) {
  const auto is_unused = [&](const auto& entry) { return !compactor.keeps(entry.second); };
  std::erase_if(user_dsos_, is_unused);
  std::erase_if(guest_dsos_, is_unused);
  dsos_.remove_if([&](const Dso& dso) { return !compactor.keeps(&dso); });
  for (Dso& dso : dsos_) dso.move_names_to(names_);
}

Name DsoCatalog::shown(std::string_view name) { return names_.intern(printable(name)); }

const Dso* DsoCatalog::user_dso(Dso::Kind kind, const std::string& path,
                                std::string_view short_name, const FileIdentities::Verdict& verdict,
                                std::function<Dso::Contents()> load) {
  const Dso*& dso = user_dsos_[{kind == Dso::Kind::File ? usual_spelling(path, paths_) : path,
                                verdict.build_id, verdict.doubt}];
  if (!dso) {
    dso = &dsos_.emplace_back(
        Dso::Description{kind, shown(path), shown(short_name), verdict.build_id}, std::move(load));
  }
  return dso;
}

}  // namespace kvmprof::resolve
