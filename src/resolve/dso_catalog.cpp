#include "dso_catalog.h"

#include <algorithm>
#include <array>

#include "kvmprof/base/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/symbols/jit_map.h"
#include "kvmprof/symbols/vdso.h"

#include "kernel_maps.h"

namespace kvmprof {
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

}  // namespace

DsoCatalog::DsoCatalog(const Metadata& metadata, const SearchPaths& paths, NamePool& names,
                       Notes& notes)
    : paths_(paths),
      names_(names),
      notes_(notes),
      has_32_bit_vdso_(metadata.arch == "x86_64" || metadata.arch == "aarch64") {
  for (const BuildIdEntry& entry : metadata.build_ids) {
    // With a vmlinux at hand, perf lists the kernel under that file's path.
    const bool is_image = is_kernel(entry.mode) && module_name(entry.path).empty();
    const FileIdentity identity{
        entry.machine, is_image ? kHostKernelName : entry.path, {}, entry.build_id};
    if (is_kernel(entry.mode)) {
      learn(identity);
    } else {
      build_ids_[{identity.machine, identity.path, {}}] = identity.build_id;
    }
  }
}

void DsoCatalog::learn(const FileIdentity& identity) {
  build_ids_[{identity.machine, identity.path, identity.inode}] = identity.build_id;
  const std::string module = module_name(identity.path);
  if (!module.empty() || is_kernel_image(identity.path)) {
    kernel_parts_[{identity.machine, module}] = identity;
  }
}

BuildId DsoCatalog::build_id_of(int32_t machine, std::string_view path, const Inode& inode) const {
  const BuildId exact = find_or_none(build_ids_, {machine, std::string(path), inode});
  return exact.empty() ? find_or_none(build_ids_, {machine, std::string(path), {}}) : exact;
}

BuildId DsoCatalog::kernel_build_id(int32_t machine) const {
  return module_identity(machine, "").build_id;
}

FileIdentity DsoCatalog::module_identity(int32_t machine, std::string_view module) const {
  return find_or_none(kernel_parts_, {machine, std::string(module)});
}

Mapping DsoCatalog::user_mapping(const MmapRecord& map) {
  const AddressRange range = range_of(map.start, map.size);
  const std::string path(has_32_bit_vdso_ && is_32_bit_vdso(map.path, map.start) ? kVdso32Name
                                                                                 : map.path);
  if (is_anonymous(path) && map.executable) {
    const auto load = [this, pid = map.pid] {
      return Dso::Contents{.symbols = {read_jit_map(pid, paths_, notes_)}};
    };
    return {range, map.start,
            user_dso(Dso::Kind::Jit, fmt::format("/tmp/perf-{}.map", map.pid),
                     fmt::format("[JIT] tid {}", map.pid), {}, load)};
  }
  if (is_anonymous(path)) {
    const auto load = [] { return Dso::Contents(); };
    return {range, map.start, user_dso(Dso::Kind::Memory, path, base_name(path), {}, load)};
  }
  const BuildId build_id =
      map.build_id.empty() ? build_id_of(kHostMachine, path, map.inode) : map.build_id;
  const auto load = [this, path, build_id] {
    return Dso::Contents{.binary = Binary::find(path, build_id, paths_, notes_)};
  };
  // Old kernels report the vdso's address as its offset.
  return {range, map.path == kVdsoName ? 0 : map.file_offset,
          user_dso(Dso::Kind::File, path, base_name(path), build_id, load)};
}

Mapping DsoCatalog::kernel_mapping(const KernelPart& part, std::function<PlacedSymbols()> load) {
  const Dso::Description description{
      .kind = part.kind,
      .path = shown(part.path),
      .short_name = shown(part.short_name),
      .build_id = part.build_id,
      .load_address = part.kind == Dso::Kind::Module ? part.range.start : 0};
  const Dso& dso = dsos_.emplace_back(
      description, [load = std::move(load)] { return Dso::Contents{.symbols = load()}; });
  return {part.range, part.range.start, &dso};
}

Name DsoCatalog::shown(std::string_view name) { return names_.intern(printable(name)); }

const Dso* DsoCatalog::user_dso(Dso::Kind kind, const std::string& path,
                                std::string_view short_name, const BuildId& build_id,
                                std::function<Dso::Contents()> load) {
  const Dso*& dso = user_dsos_[{path, build_id}];
  if (!dso) {
    dso = &dsos_.emplace_back(Dso::Description{kind, shown(path), shown(short_name), build_id},
                              std::move(load));
  }
  return dso;
}

}  // namespace kvmprof
