#include "machines/guests.h"

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/base/vm_name.h"
#include "kvmprof/ksyms/parse/kallsyms.h"

#include "machines/kernel_maps.h"

namespace kvmprof::resolve {
namespace {

// Enough to judge whether symbols fit a kernel.
constexpr size_t kAddressesWanted = 2000;
// Judging reads ahead, so a damaged file must not get to ask for it without end.
constexpr size_t kMaxGuestsJudged = 4096;

std::string bound_kernel_name(int32_t pid) {
  return fmt::format("[guest.kernel.kallsyms.{}]", pid);
}

bool in_upper_half(uint64_t address) { return address >> 63 != 0; }

// KVM takes the privilege level from a cache that is often stale, so the address knows better.
perfdata::CpuMode mode_by_address(uint64_t address, AddressRange text) {
  constexpr uint64_t kGigabyte = uint64_t{1} << 30;
  const bool kernel = in_upper_half(text.start) ? in_upper_half(address)
                                                : address >= align_down(text.start, kGigabyte);
  return kernel ? perfdata::CpuMode::GuestKernel : perfdata::CpuMode::GuestUser;
}

}  // namespace

std::string_view machine_label(const RecordedVm* vm) {
  return vm ? std::string_view(vm->label) : "[host]";
}

Guests::Guests(perfdata::Reader& reader, DsoCatalog& catalog, ksyms::KernelFinder& finder,
               Threads& host_threads, NamePool& names, const ExitSites& exit_sites,
               const SessionSettings& settings)
    : reader_(reader),
      catalog_(catalog),
      finder_(finder),
      host_threads_(host_threads),
      names_(names),
      roots_(settings.kernel_files),
      exit_sites_(exit_sites),
      guest_code_(settings.guest_code) {}

void Guests::apply(const perfdata::MmapRecord& map) {
  if (map.mode != perfdata::CpuMode::GuestKernel) return;
  learn_from_map(map, map.pid == perfdata::kDefaultGuest ? default_guest_ : guest(map.pid).facts);
}

void Guests::apply(const perfdata::TaskRecord& task) {
  if (const auto found = guests_.find(task.tid); found != guests_.end()) {
    found->second.ended = task.exit;
  }
}

void Guests::apply(const perfdata::VmDescription& description) {
  Guest& described = guest(description.pid);
  described.vm.name = description.name;
  described.vm.uuid = description.uuid;
  if (!description.name.empty()) described.vm.label = printable(description.name);
  for (const auto& [index, tid] : description.vcpus) described.vcpus[tid].index = index;
}

void Guests::apply(const perfdata::GuestSymbolFiles& files) {
  finder_.offer(
      {.vm = files.machine == perfdata::kDefaultGuest ? "" : std::to_string(files.machine),
       .origin = files.origin,
       .build_id = files.build_id,
       .kallsyms = files.kallsyms,
       .modules = files.modules});
}

void Guests::apply(const perfdata::GuestCode& code) {
  Guest& owner = guest(code.machine);
  const AddressRange range{code.start, code.end};
  const bool is_module = !code.module.empty();
  if (!is_module) {
    // What the guest itself holds goes before any file.
    owner.kernel_sought = true;
    owner.text = range;
    owner.kernel = {};
  }
  const std::string name = is_module ? "[" + code.module + "]" : bound_kernel_name(code.machine);
  const auto kind = is_module ? Dso::Kind::Module : Dso::Kind::Kernel;
  owner.kernel.map(catalog_.kernel_mapping(
      {kind, range, name, name, code.build_id},
      [text = code.kallsyms] { return ksyms::read_kallsyms_symbols(text); },
      code_search(owner, {.module = code.module, .build_id = code.build_id, .start = code.start})));
}

void Guests::apply(const perfdata::GuestCodeEnd& end) {
  guest(end.machine).kernel.unmap({end.start, end.end});
}

void Guests::apply(const perfdata::GuestStackMethod& stacks) {
  guest(stacks.machine).vm.guessed_stacks |= stacks.method == "scan";
}

void Guests::apply(const perfdata::GuestTask& task, uint64_t time) {
  const Name comm = task.comm.empty() ? nullptr : names_.intern(printable(task.comm));
  guest(task.machine).processes.announce(task, comm, time);
}

void Guests::apply(const perfdata::GuestMap& map) {
  Guest& owner = guest(map.machine);
  const RecordedVm& vm = owner.vm;
  owner.processes.map(map.space,
                      catalog_.guest_mapping(map, roots_.folders_of(vm.pid, vm.name, vm.uuid)));
}

void Guests::apply(const perfdata::GuestSpaceEnd& end) {
  guest(end.machine).processes.end(end.space);
}

Task Guests::identify(perfdata::Sample& sample, std::span<const perfdata::Record> upcoming,
                      AddressSpaces& spaces) {
  Guest& sampled = guest(sample.pid);
  sampled.sampled = true;
  if (!sampled.kernel_sought && could_be_kernel(sampled, sample.ip)) {
    find_kernel(sampled, sample.ip, upcoming);
  }
  if (!sampled.text.empty()) sample.mode = mode_by_address(sample.ip, sampled.text);

  spaces = {.kernel = sampled.kernel};
  if (guest_code_ && sampled.text.empty()) {
    spaces.kernel = spaces.user = *host_threads_.get(sample.pid, sample.tid).space;
  }
  const Vcpu& thread = vcpu(sampled, sample.tid);
  const auto task = sampled.processes.take_task(sample).value_or(GuestProcesses::Running());
  if (task.space) {
    spaces.user = *task.space;
  } else {
    sample.user_abi = 0;  // the kernel puts the VMM's registers into a guest's sample
  }
  return {task.comm ? task.comm : thread.comm, &sampled.vm, thread.index, task.pid, task.tid};
}

const RecordedVm& Guests::vm_of(int32_t pid) {
  Guest& sampled = guest(pid);
  sampled.sampled = true;
  return sampled.vm;
}

std::vector<const RecordedVm*> Guests::sampled_vms() const {
  std::vector<const RecordedVm*> vms;
  for (const auto& [pid, guest] : guests_) {
    if (guest.sampled) vms.push_back(&guest.vm);
  }
  return vms;
}

void Guests::check_roots(const ksyms::KernelFiles& files) const {
  for (const ksyms::GuestPath& root : roots_.bound()) {
    std::vector<std::string_view> others;
    for (const auto& [pid, guest] : guests_) {
      if (!names_vm(root.vm, pid, guest.vm.name, guest.vm.uuid)) others.push_back(guest.vm.label);
    }
    if (others.size() < guests_.size()) continue;
    const std::string why =
        fmt::format("no VM matches '{}'; the recording has {}", printable(root.vm),
                    others.empty() ? "no guests" : "these guests: " + join(others, ", "));
    if (!files.on_unused) fail("--guestroot: {}", why);
    files.on_unused(root.vm, root.path, why);
  }
}

void Guests::renew(TableCompactor& compactor) {
  foreseen_.clear();
  std::erase_if(guests_, [&](const auto& entry) {
    return entry.second.ended && !compactor.keeps(&entry.second.vm);
  });
  for (auto& [pid, guest] : guests_) {
    compactor.keep(guest.kernel);
    guest.processes.renew(compactor);
    for (auto& [tid, vcpu] : guest.vcpus) vcpu.comm = compactor.carry(vcpu.comm);
  }
}

Guests::Guest& Guests::guest(int32_t pid) {
  const auto [found, added] = guests_.try_emplace(pid);
  if (added) {
    found->second.vm = {.pid = pid, .label = std::to_string(pid)};
    found->second.kernel_sought = guests_.size() > kMaxGuestsJudged;
  }
  return found->second;
}

const Guests::Vcpu& Guests::vcpu(Guest& guest, int32_t tid) {
  Vcpu& vcpu = guest.vcpus[tid];
  if (!vcpu.comm) vcpu.comm = host_threads_.nameless(tid);
  if (vcpu.index < 0) {
    if (const auto index = vcpu_index_in_name(*host_threads_.get(guest.vm.pid, tid).comm))
      vcpu.index = *index;
  }
  return vcpu;
}

bool Guests::could_be_kernel(const Guest& guest, uint64_t address) const {
  return in_upper_half(address) || guest.facts.text.contains(address) ||
         default_guest_.text.contains(address) || finder_.in_offered_text(address);
}

void Guests::find_kernel(Guest& guest, uint64_t address,
                         std::span<const perfdata::Record> upcoming) {
  guest.kernel_sought = true;
  ksyms::GuestFacts facts{
      .pid = guest.vm.pid,
      .name = guest.vm.name,
      .uuid = guest.vm.uuid,
      .own = with_build_ids(guest.facts, guest.vm.pid, catalog_),
      .default_guest = with_build_ids(default_guest_, perfdata::kDefaultGuest, catalog_),
      .sampled = upcoming_addresses(guest.vm.pid, upcoming)};
  facts.sampled.push_back(address);
  map_kernel(guest, finder_.find_guest(facts));
}

std::vector<uint64_t> Guests::upcoming_addresses(int32_t pid,
                                                 std::span<const perfdata::Record> upcoming) {
  if (auto foreseen = foreseen_.extract(pid)) return std::move(foreseen.mapped());
  struct Sighting {
    size_t first_in_kernel = SIZE_MAX;
    std::vector<uint64_t> addresses;
  };
  std::map<int32_t, Sighting> sightings;
  std::vector<uint64_t>& own = sightings[pid].addresses;
  size_t position = 0;
  const perfdata::Metadata& metadata = reader_.metadata();
  const auto gather = [&](const perfdata::Record& record) {
    perfdata::Sample sample;
    ++position;
    if (record.type == perfdata::RecordType::Sample &&
        perfdata::decode_sample(record, metadata.events[record.event].attr, metadata.order,
                                sample) &&
        (perfdata::is_guest(sample.mode) || exit_sites_.move_into_guest(record.event, sample))) {
      Sighting& seen = sightings[sample.pid];
      if (seen.addresses.size() < kAddressesWanted) seen.addresses.push_back(sample.ip);
      if (in_upper_half(sample.ip)) seen.first_in_kernel = std::min(seen.first_in_kernel, position);
    }
    return own.size() < kAddressesWanted;
  };
  if (std::ranges::all_of(upcoming, gather)) reader_.look_ahead(gather);

  // A guest that turns up late, or in a look that ended early, would see more in a look of its own.
  foreseen_.clear();
  if (own.size() == kAddressesWanted) return std::move(own);
  for (auto& [other, seen] : sightings) {
    if (other != pid && seen.first_in_kernel <= position / 2)
      foreseen_[other] = std::move(seen.addresses);
  }
  return std::move(own);
}

Dso::CodeSearch Guests::code_search(const Guest& guest, ksyms::KernelCodeQuery query) {
  query.guest =
      ksyms::GuestFacts{.pid = guest.vm.pid, .name = guest.vm.name, .uuid = guest.vm.uuid};
  return [this, query = std::move(query)](const symbols::PlacedSymbols& names) mutable {
    query.names = names;
    return finder_.find_code(query);
  };
}

void Guests::map_kernel(Guest& guest, const ksyms::PlacedKernel& kernel) {
  guest.text = kernel.text;
  const std::string name =
      kernel.bound_to_vm ? bound_kernel_name(guest.vm.pid) : "[guest.kernel.kallsyms]";
  const AddressRange image = kernel.extent.empty() ? kernel.text : kernel.extent;
  guest.kernel.map(catalog_.kernel_mapping(
      {Dso::Kind::Kernel, image, name, name, kernel.build_id},
      [symbols = kernel.symbols] { return symbols; },
      code_search(guest, {.build_id = kernel.build_id, .start = kernel.text.start})));
  for (const ksyms::KernelModule& module : kernel.modules) {
    const std::string shown = "[" + module.name + "]";
    guest.kernel.map(catalog_.kernel_mapping(
        {Dso::Kind::Module, module.range, shown, shown, module.build_id},
        [symbols = module.symbols] { return symbols; },
        code_search(
            guest,
            {.module = module.name, .build_id = module.build_id, .start = module.range.start})));
  }
}

}  // namespace kvmprof::resolve
