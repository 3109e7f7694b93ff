#include "machines/guests.h"

#include "kvmprof/base/text.h"
#include "kvmprof/base/vm_name.h"
#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/resolve/cgroup_name.h"
#include "kvmprof/resolve/guest_state.h"
#include "kvmprof/resolve/resolve_counters.h"

#include "machines/host_kernel.h"

namespace kvmprof::resolve {
namespace {

// Enough to judge whether symbols fit a kernel.
constexpr size_t kAddressesWanted = 2000;
// Judging reads ahead, so a damaged file must not get to ask for it without end.
constexpr size_t kMaxGuestsJudged = 4096;

ksyms::GuestFacts identity_of(const RecordedVm& vm) {
  return {.pid = vm.pid, .predecessors = vm.predecessors, .name = vm.name, .uuid = vm.uuid};
}

}  // namespace

Guests::Guests(perfdata::RecordSource& source, DsoCatalog& catalog, ksyms::KernelFinder& finder,
               const ksyms::KernelFacts& host_kernel, Threads& host_threads, SymbolStore& store,
               const ExitSites& exit_sites, const ResolverSettings& settings)
    : source_(source),
      catalog_(catalog),
      finder_(finder),
      host_kernel_(host_kernel),
      host_threads_(host_threads),
      store_(&store),
      settings_(settings),
      exit_sites_(exit_sites) {}

void Guests::apply(const perfdata::MmapRecord& map) {
  if (map.mode != perfdata::CpuMode::GuestKernel) return;
  const bool is_default = lives().machine_of(map.pid) == MachineId::DefaultGuest;
  learn_from_map(map, is_default ? default_guest_ : guest(map.pid).facts);
}

void Guests::apply(const perfdata::VmDescription& description, uint64_t time) {
  lives().apply(description, time);
  Guest& described = guest(description.pid);
  for (const auto& [index, tid] : description.vcpus) described.vcpus[tid].index = index;
}

void Guests::apply(const perfdata::GuestSymbolFiles& files) {
  const bool is_default = lives().machine_of(files.machine) == MachineId::DefaultGuest;
  finder_.offer({.vm = is_default ? "" : std::to_string(files.machine),
                 .predecessors = is_default ? 0 : lives().present(files.machine).predecessors,
                 .origin = files.origin,
                 .build_id = files.build_id,
                 .kallsyms = files.kallsyms,
                 .modules = files.modules});
}

void Guests::apply(const perfdata::GuestCode& code, const perfdata::Record& record) {
  Guest& owner = guest(code.machine);
  const AddressRange range{code.start, code.end};
  if (code.module.empty()) {
    // What the guest itself holds goes before any file.
    owner.kernel_sought = true;
    owner.text = range;
    owner.kernel = {};
    lives().present(code.machine).has_kernel_symbols = true;
  }
  map_code(owner, perfdata::bound_kernel_name(code.machine), range,
           {.module = code.module, .build_id = code.build_id, .start = code.start},
           symbols_.loader_of(code, record), !symbols_.has_table_for(code));
}

// A probe's last records can come after a live reader has forgotten their VM. No exit would end a
// VM that they brought back.
void Guests::apply(const perfdata::GuestCodeEnd& end) {
  if (lives().knows(end.machine)) guest(end.machine).kernel.unmap({end.start, end.end});
}

void Guests::apply(const perfdata::GuestMmEnd& end) {
  if (lives().knows(end.machine)) guest(end.machine).programs.apply(end);
}

void Guests::apply(const perfdata::GuestLook& look) {
  if (!look.ends_all || lives().knows(look.machine)) lives().present(look.machine).has_waits = true;
}

void Guests::apply(const perfdata::GuestStackMethod& stacks) {
  lives().present(stacks.machine).guessed_stacks |=
      stacks.kind() == perfdata::GuestStackMethod::Kind::Scanned;
}

void Guests::apply(const perfdata::GuestTask& task, uint64_t time) {
  Guest& owner = guest(task.machine);
  if (!owner.vm.has_tasks) lives().present(task.machine).has_tasks = true;
  owner.vcpus[task.vcpu_tid].announced.emplace(task, time);
}

void Guests::apply(const perfdata::GuestMap& map) {
  Guest& owner = guest(map.machine);
  owner.programs.apply(map, settings_.kernel_files.roots_of(identity_of(owner.vm)));
}

void Guests::apply(const perfdata::GuestJitNames& names) {
  // Each takes some microseconds, and hundreds of bytes.
  constexpr size_t kMaxJitLines = 1 << 19;
  jit_lines_ += static_cast<size_t>(std::ranges::count(names.lines, '\n'));
  GuestPrograms& programs = guest(names.machine).programs;
  if (jit_lines_ <= kMaxJitLines) return programs.apply(names);
  catalog_.diagnostics().count(kTooManyJitLines, kMaxJitLines);
  programs.apply(perfdata::GuestJitNames{.mm = names.mm, .replaces = true});
}

void Guests::commit_copies() {
  for (const auto& [programs, record] : std::exchange(staged_, {})) {
    std::visit([&to = *programs](const auto& copy) { to.apply(copy); }, record);
  }
}

Task Guests::identify(perfdata::Sample& sample, std::span<const perfdata::Record> upcoming,
                      AddressSpaces& spaces) {
  Guest& sampled = guest(lives().run_by(sample.pid, sample.tid));
  if (!sampled.kernel_sought && could_be_kernel(sampled, sample.ip)) {
    find_kernel(sampled, sample.ip, upcoming);
  }
  // KVM takes the privilege level from a cache that is often stale, so the address knows better.
  if (!sampled.text.empty()) {
    sample.mode = mode_by_address(sample.ip, sampled.text.start);
  } else if (in_upper_half(sample.ip)) {
    sample.mode = perfdata::CpuMode::GuestKernel;
  }

  spaces = {.kernel = sampled.kernel};
  if (settings_.guest_code && sampled.text.empty()) {
    spaces.kernel = spaces.user = *host_threads_.get(sample.pid, sample.tid).mm;
    sample.mode = code_levels_.level_of(sample, spaces.user, upcoming);
  }
  Vcpu& thread = vcpu(sampled, sample.tid);
  Task task{thread.placeholder, &sampled.vm, thread.index};
  bool has_mm = false;
  if (thread.announced && thread.announced->second == sample.time) {
    const perfdata::GuestTask& told = thread.announced->first;
    if (!told.comm.empty()) task.comm = store_->comm_history().intern(printable(told.comm));
    task.guest_pid = told.pid;
    task.guest_tid = told.tid;
    if (told.state != 0) {
      task.vcpu = -1;
      task.guest_state = kGuestStates.find(told.state) != std::string_view::npos ? told.state : '?';
      task.guest_switches = static_cast<uint32_t>(std::min<uint64_t>(told.switches, UINT32_MAX));
      task.wait_goes_on = told.goes_on;
    }
    has_mm = sampled.programs.show(told.mm, sample.time, spaces);
    if (!told.cgroup.empty()) task.guest_cgroup = name_cgroup(thread, told.cgroup);
  }
  thread.announced.reset();
  // The kernel puts the VMM's registers into a guest's sample.
  if (!has_mm) sample.user_abi = 0;
  return task;
}

ksyms::UnusedGuestFiles Guests::unused_roots() const {
  ksyms::UnusedGuestFiles unused;
  for (const ksyms::GuestPath& root : bound_roots_) {
    std::vector<std::string_view> others;
    for (const auto& [rank, guest] : guests_) {
      if (!identity_of(guest.vm).is_called(root.vm)) others.push_back(guest.vm.label);
    }
    if (others.size() < guests_.size()) continue;
    const std::string why =
        fmt::format("no VM matches '{}'; the recording has {}", printable(root.vm),
                    others.empty() ? "no guests" : "these guests: " + join(others, ", "));
    unused.push_back({root.vm, root.path, why, true});
  }
  return unused;
}

void Guests::move_to(SymbolStore& store) {
  store.vm_lives() = lives().survivors();
  store_ = &store;
  foreseen_.clear();
  jit_lines_ = 0;
  symbols_.forget_unused();
  std::erase_if(guests_, [&](const auto& entry) {
    const bool has_ended = !lives().holds(entry.first);
    if (has_ended) code_levels_.forget(entry.second.vm.pid);
    return has_ended;
  });
  for (auto& [rank, guest] : guests_) {
    store.keep_mapped(guest.kernel);
    guest.programs.move_to(store);
    for (auto& [tid, vcpu] : guest.vcpus) vcpu.placeholder = vcpu.vain_name = vcpu.cgroup = nullptr;
  }
}

Guests::Guest& Guests::guest(const RecordedVm& vm) {
  if (const auto found = guests_.find(vm.rank()); found != guests_.end()) return found->second;
  if (vm.predecessors > 0) {
    foreseen_.erase(vm.pid);
    code_levels_.forget(vm.pid);
  }
  Guest guest{.vm = vm,
              .programs = GuestPrograms(catalog_),
              .kernel_sought = guests_.size() >= kMaxGuestsJudged};
  return guests_.emplace(vm.rank(), std::move(guest)).first->second;
}

Guests::Vcpu& Guests::vcpu(Guest& guest, int32_t tid) {
  Vcpu& vcpu = guest.vcpus[tid];
  if (!vcpu.placeholder) vcpu.placeholder = store_->comm_history().placeholder(tid);
  if (vcpu.index >= 0) return vcpu;
  const Name name = host_threads_.get(guest.vm.pid, tid).comm;
  if (name == vcpu.vain_name) return vcpu;
  const auto index = vcpu_index_in_name(*name);
  if (index) vcpu.index = *index;
  vcpu.vain_name = index ? nullptr : name;
  return vcpu;
}

Name Guests::name_cgroup(Vcpu& vcpu, const std::string& path) {
  if (!vcpu.cgroup || vcpu.cgroup_path != path) {
    vcpu.cgroup_path = path;
    vcpu.cgroup = store_->comm_history().intern(printable(short_cgroup_name(path)));
  }
  return vcpu.cgroup;
}

bool Guests::could_be_kernel(const Guest& guest, uint64_t address) const {
  return in_upper_half(address) || guest.facts.text.contains(address) ||
         default_guest_.text.contains(address) || finder_.in_offered_text(address);
}

void Guests::find_kernel(Guest& guest, uint64_t address,
                         std::span<const perfdata::Record> upcoming) {
  guest.kernel_sought = true;
  ksyms::GuestFacts facts = identity_of(guest.vm);
  facts.own = catalog_.with_build_ids(guest.facts, guest.vm.id);
  const std::optional<perfdata::RecordingTraits>& traits = source_.metadata().traits;
  facts.is_found_later =
      traits && traits->looks_into_guests && facts.own.text.empty() && !facts.own.build_id.empty();
  facts.default_guest = catalog_.with_build_ids(default_guest_, MachineId::DefaultGuest);
  // A look ahead holds tens of megabytes.
  if (finder_.weighs_samples(facts)) facts.sampled = upcoming_addresses(guest.vm.pid, upcoming);
  facts.sampled.push_back(address);
  facts.host_text = host_kernel_.text;
  facts.notes = &catalog_.diagnostics_of(guest.vm);
  map_kernel(guest, finder_.find_guest(facts));
  allow_for_strays(guest, facts.sampled);
}

// A host that flags its own work as the guest's does so in KVM's modules too, and the modules of
// two kernels lie in the same area.
void Guests::allow_for_strays(Guest& guest, std::span<const uint64_t> sampled) {
  const AddressRange host = host_kernel_.text;
  if (guest.text.empty() || host.overlaps(guest.text)) return;
  const auto is_hosts = [&](uint64_t address) {
    return host.contains(address) && guest.kernel.find(address) == nullptr;
  };
  if (std::ranges::none_of(sampled, is_hosts)) return;
  catalog_.diagnostics_of(guest.vm).count(kHostFlaggedAsGuest, guest.vm.label);
  for (const ksyms::KernelModule& module : host_kernel_.modules) {
    if (module.name == "kvm" || module.name.starts_with("kvm_")) guest.kernel.unmap(module.range);
  }
}

std::vector<uint64_t> Guests::upcoming_addresses(int32_t pid,
                                                 std::span<const perfdata::Record> upcoming) {
  if (auto foreseen = foreseen_.extract(pid)) return std::move(foreseen.mapped());
  struct Sighting {
    size_t first_in_kernel = SIZE_MAX;
    bool has_ended = false;  // later samples of the pid are another VM's
    std::vector<uint64_t> addresses;
  };
  std::map<int32_t, Sighting> sightings;
  std::vector<uint64_t>& own = sightings[pid].addresses;
  size_t position = 0;
  const perfdata::Metadata& metadata = source_.metadata();
  const auto gather = [&](const perfdata::Record& record) {
    const perfdata::Attr& attr = metadata.events[record.event].attr;
    perfdata::Sample sample;
    ++position;
    const auto exit = record.type == perfdata::RecordType::Exit
                          ? perfdata::decode_sideband(record, attr, metadata.order)
                          : std::nullopt;
    const auto ended =
        exit ? sightings.find(std::get<perfdata::TaskRecord>(exit->what).tid) : sightings.end();
    if (ended != sightings.end()) ended->second.has_ended = true;
    if (record.type == perfdata::RecordType::Sample &&
        perfdata::decode_sample(record, attr, metadata.order, sample) &&
        (perfdata::is_guest(sample.mode) || exit_sites_.move_into_guest(record.event, sample))) {
      Sighting& seen = sightings[sample.pid];
      if (!seen.has_ended && seen.addresses.size() < kAddressesWanted)
        seen.addresses.push_back(sample.ip);
      if (in_upper_half(sample.ip)) seen.first_in_kernel = std::min(seen.first_in_kernel, position);
    }
    return own.size() < kAddressesWanted;
  };
  if (std::ranges::all_of(upcoming, gather)) source_.look_ahead(gather);

  // A guest that turns up late, or in a look that ended early, would see more in a look of its own.
  foreseen_.clear();
  if (own.size() == kAddressesWanted) return std::move(own);
  for (auto& [other, seen] : sightings) {
    if (other != pid && seen.first_in_kernel <= position / 2)
      foreseen_[other] = std::move(seen.addresses);
  }
  return std::move(own);
}

void Guests::map_code(Guest& guest, const std::string& kernel_name, AddressRange range,
                      ksyms::KernelCodeQuery query, RecordedSymbols::Load load,
                      bool may_borrow_table) {
  const auto kind = query.module.empty() ? Dso::Kind::Kernel : Dso::Kind::Module;
  const std::string name = query.module.empty() ? kernel_name : "[" + query.module + "]";
  query.guest = identity_of(guest.vm);
  const auto search = [this, query](const symbols::PlacedSymbols& names) mutable {
    query.names = names;
    return finder_.find_code(query);
  };
  guest.kernel.map(catalog_.kernel_mapping(
      {kind, range, name, name, query.build_id, guest.vm.id, may_borrow_table}, std::move(load),
      search));
}

void Guests::map_kernel(Guest& guest, const ksyms::PlacedKernel& kernel) {
  guest.text = kernel.text;
  if (kernel.symbols.table) lives().present(guest.vm.pid).has_kernel_symbols = true;
  const std::string name =
      kernel.bound_to_vm ? perfdata::bound_kernel_name(guest.vm.pid) : perfdata::kGuestKernelName;
  map_code(guest, name, kernel.extent.empty() ? kernel.text : kernel.extent,
           {.build_id = kernel.build_id, .start = kernel.text.start},
           [symbols = kernel.symbols] { return symbols; });
  for (const ksyms::KernelModule& module : kernel.modules) {
    map_code(guest, name, module.range,
             {.module = module.name, .build_id = module.build_id, .start = module.range.start},
             [names_of = kernel.names_of, module] { return names_of(module); });
  }
}

}  // namespace kvmprof::resolve
