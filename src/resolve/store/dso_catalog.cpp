#include "store/dso_catalog.h"

#include <algorithm>
#include <array>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/resolve/resolve_counters.h"
#include "kvmprof/symbols/elf/vdso.h"
#include "kvmprof/symbols/jit/runtime_files.h"

namespace kvmprof::resolve {
namespace {

template <typename T, typename Make>
std::shared_ptr<const T> find_or_make(std::weak_ptr<const T>& known, Make make) {
  std::shared_ptr<const T> shared = known.lock();
  if (!shared) known = shared = make();
  return shared;
}

const Counter<std::string>& counter_of(FileIdentities::Doubt doubt) {
  using enum FileIdentities::Doubt;
  switch (doubt) {
    case Replaced:
      return kMappedFileReplaced;
    case Changed:
      return kMappedFileChanged;
    case Misfit:
      return kMappedFileMisfits;
    case OtherHost:
      return kMappedFileOfOtherHost;
    case Ambiguous:
      return kMappedFileAmbiguous;
    default:
      return kMappedFileUnconfirmed;
  }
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

DsoCatalog::DsoCatalog(perfdata::RecordSource& source, SymbolStore& store,
                       const symbols::SearchPaths& paths, Diagnostics& diagnostics)
    : paths_(paths),
      store_(&store),
      diagnostics_(diagnostics),
      has_32_bit_vdso_(source.metadata().arch == "x86_64" || source.metadata().arch == "aarch64"),
      files_(source, paths) {
  for (const perfdata::BuildIdEntry& entry : source.metadata().build_ids) {
    if (!perfdata::is_kernel(entry.mode)) continue;
    // With a vmlinux at hand, perf lists the kernel under that file's path.
    const bool is_image = perfdata::module_name(entry.path).empty();
    learn({entry.machine, is_image ? perfdata::kHostKernelName : entry.path, {}, entry.build_id});
  }
}

Diagnostics& DsoCatalog::diagnostics_of(const RecordedVm& vm) {
  return gates_notes_ ? gate_of(vm).diagnostics() : diagnostics_;
}

NoteGate& DsoCatalog::gate_of(const RecordedVm& vm) {
  return vm_gates_.try_emplace(vm.rank(), diagnostics_).first->second;
}

std::shared_ptr<const Dso> DsoCatalog::make_dso(Dso::Description description, Load load,
                                                Dso::CodeSearch search) {
  if (gates_notes_) description.notes = std::make_shared<NoteGate>(diagnostics_);
  Diagnostics& notes = gates_notes_ ? description.notes->diagnostics() : diagnostics_;
  return std::make_shared<Dso>(
      std::move(description), [&notes, load = std::move(load)] { return load(notes); },
      std::move(search));
}

void DsoCatalog::learn(const perfdata::FileIdentity& identity) {
  const MachineId machine = store_->vm_lives().machine_of(identity.machine);
  if (machine == MachineId::Host) files_.learn(identity);
  const std::string module = perfdata::module_name(identity.path);
  if (!module.empty() || perfdata::is_kernel_image(identity.path)) {
    kernel_parts_[{machine, module}] = identity;
  }
}

perfdata::FileIdentity DsoCatalog::module_identity(MachineId machine,
                                                   std::string_view module) const {
  const auto found = kernel_parts_.find({machine, std::string(module)});
  return found == kernel_parts_.end() ? perfdata::FileIdentity() : found->second;
}

ksyms::KernelFacts DsoCatalog::with_build_ids(ksyms::KernelFacts facts, MachineId machine) const {
  if (facts.build_id.empty()) facts.build_id = module_identity(machine, "").build_id;
  for (ksyms::KernelModule& module : facts.modules) {
    const perfdata::FileIdentity listed = module_identity(machine, module.name);
    if (module.build_id.empty()) module.build_id = listed.build_id;
    if (module.path.empty() && listed.path.starts_with('/')) module.path = listed.path;
  }
  return facts;
}

Mapping DsoCatalog::user_mapping(const perfdata::MmapRecord& map) {
  const AddressRange range = range_of(map.start, map.size);
  const std::string path(has_32_bit_vdso_ && symbols::is_32_bit_vdso(map.path, map.start)
                             ? symbols::kVdso32Name
                             : map.path);
  if (symbols::is_anonymous(path) && map.executable) {
    return {
        .range = range,
        .dso_offset = map.start,
        .dso = user_dso(Dso::Kind::Jit, symbols::jit_map_path(map.pid), perfdata::jit_name(map.pid),
                        {}, [](Diagnostics&) { return Dso::Contents(); }),
        .may_be_generated = true};
  }
  if (symbols::is_anonymous(path)) {
    return {range, map.start,
            user_dso(Dso::Kind::Memory, path, base_name(path), {},
                     [](Diagnostics&) { return Dso::Contents(); })};
  }
  const Dso* const file = file_dso(path, map);
  return {.range = range,
          // Old kernels report the vdso's address as its offset.
          .dso_offset = map.path == symbols::kVdsoName ? 0 : map.file_offset,
          .dso = file,
          .may_be_generated = map.executable && file->description().build_id.empty() &&
                              symbols::may_be_code_memory(path, map.flags)};
}

const Dso* DsoCatalog::file_dso(const std::string& path, const perfdata::MmapRecord& map) {
  FileIdentities::Verdict verdict{.build_id = map.build_id};
  if (map.build_id.empty()) verdict = files_.identify(path, map);
  std::shared_ptr<RunningMappers> mappers;
  if (!verdict.build_id.empty() && path.starts_with('/') && files_.may_be_running()) {
    mappers = mappers_[verdict.build_id].lock();
    if (!mappers) mappers_[verdict.build_id] = mappers = std::make_shared<RunningMappers>();
    mappers->add(map);
  }
  const auto load = [this, path, verdict, mappers](Diagnostics& notes) {
    if (verdict.doubt != FileIdentities::Doubt::None) {
      const std::string root = path.starts_with('/') ? paths_.symfs : "";
      notes.count(counter_of(verdict.doubt), printable(root + path));
    }
    if (verdict.refuses_file()) return Dso::Contents();
    const BuildId& id = verdict.build_id.empty() ? verdict.inferred : verdict.build_id;
    const std::string way = mappers ? mappers->way_to(path, id) : path;
    return Dso::Contents{.binary = symbols::Binary::find(way, id, paths_, notes)};
  };
  return user_dso(Dso::Kind::File, path, base_name(path), verdict, load);
}

Mapping DsoCatalog::guest_mapping(const perfdata::GuestMap& map, std::vector<std::string> roots,
                                  std::shared_ptr<const symbols::CopiedFile> copy) {
  const AddressRange range{map.start, map.end};
  if (map.path.empty()) return {range};
  if (symbols::is_anonymous(map.path)) {
    return {range, map.start, guest_dso(Dso::Kind::Jit, {.path = map.path})};
  }
  return {range, map.file_offset,
          guest_dso(Dso::Kind::File, {map.path, map.build_id, map.file_size, std::move(roots),
                                      std::move(copy), map.outer_path})};
}

const Dso* DsoCatalog::generated_dso(std::function<Dso::Contents()> load) {
  return store_->keep(std::make_shared<Dso>(describe_guest_code(Dso::Kind::Jit, {.path = "//anon"}),
                                            std::move(load)));
}

const Dso* DsoCatalog::host_generated_dso(const Dso& mapped, std::string_view path,
                                          std::string_view short_name, bool needs_no_file,
                                          std::function<Dso::Contents()> load) {
  const Dso::Description description{.kind = Dso::Kind::Jit,
                                     .path = shown(path),
                                     .short_name = shown(short_name),
                                     .notes = mapped.description().notes,
                                     .needs_no_file = needs_no_file};
  return store_->keep(std::make_shared<Dso>(description, std::move(load)));
}

const Dso* DsoCatalog::keep(const std::weak_ptr<const Dso>& dso) {
  std::shared_ptr<const Dso> shared = dso.lock();
  return shared ? store_->keep(std::move(shared)) : nullptr;
}

Dso::Description DsoCatalog::describe_guest_code(Dso::Kind kind, const symbols::GuestFile& file) {
  return {.kind = kind,
          .path = shown(file.path),
          .short_name = shown(kind == Dso::Kind::File ? base_name(file.path) : perfdata::kJitName),
          .build_id = file.build_id,
          .in_guest_program = true,
          .sought = !file.can_be_checked() ? Dso::Sought::InVain
                    : file.roots.empty()   ? Dso::Sought::OnHost
                                           : Dso::Sought::AlsoInRoots};
}

const Dso* DsoCatalog::guest_dso(Dso::Kind kind, const symbols::GuestFile& file) {
  const bool is_file = kind == Dso::Kind::File;
  return store_->keep(find_or_make(guest_dsos_[file], [&] {
    return make_dso(describe_guest_code(kind, file), [this, file, is_file](Diagnostics& notes) {
      return Dso::Contents{is_file ? symbols::Binary::find(file, paths_, notes) : nullptr};
    });
  }));
}

std::vector<const Dso*> DsoCatalog::guest_files() const {
  std::vector<const Dso*> files;
  for (const auto& [file, known] : guest_dsos_) {
    const Dso* const dso = known.lock().get();
    if (dso && dso->kind() == Dso::Kind::File) files.push_back(dso);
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
      .machine = part.machine,
      .load_address = part.kind == Dso::Kind::Module ? part.range.start : 0,
      .may_borrow_table = part.may_borrow_table};
  const Dso* const dso = store_->keep(make_dso(
      description,
      [load = std::move(load)](Diagnostics&) { return Dso::Contents{.symbols = load()}; },
      std::move(search)));
  return {part.range, part.range.start, dso};
}

void DsoCatalog::move_to(SymbolStore& store) {
  store_ = &store;
  const auto has_expired = [](const auto& entry) { return entry.second.expired(); };
  std::erase_if(user_dsos_, has_expired);
  std::erase_if(guest_dsos_, has_expired);
  std::erase_if(mappers_, has_expired);
  absl::erase_if(names_, has_expired);
  files_.forget_unless([&](const std::string& path, const BuildId& build_id) {
    return user_dsos_.contains({path, build_id, FileIdentities::Doubt::None});
  });
  std::erase_if(vm_gates_, [&](const auto& gate) { return !store.vm_lives().holds(gate.first); });
  std::erase_if(kernel_parts_, [&](const auto& part) {
    const MachineId machine = part.first.first;
    return machine > MachineId::DefaultGuest &&
           !store.vm_lives().holds({part.second.machine, machine});
  });
}

Dso::SharedName DsoCatalog::shown(std::string_view name) {
  const std::string text = printable(name);
  return find_or_make(names_[text], [&] { return std::make_shared<std::string>(text); });
}

const Dso* DsoCatalog::user_dso(Dso::Kind kind, const std::string& path,
                                std::string_view short_name, const FileIdentities::Verdict& verdict,
                                Load load) {
  const std::string key = kind == Dso::Kind::File ? usual_spelling(path, paths_) : path;
  return store_->keep(find_or_make(user_dsos_[{key, verdict.build_id, verdict.doubt}], [&] {
    Dso::Description description{kind, shown(path), shown(short_name), verdict.build_id};
    if (verdict.refuses_file()) description.sought = Dso::Sought::InVain;
    return make_dso(description, std::move(load));
  }));
}

}  // namespace kvmprof::resolve
