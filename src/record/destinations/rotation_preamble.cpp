#include "destinations/rotation_preamble.h"

#include <cerrno>
#include <csignal>

#include <absl/container/flat_hash_set.h>

#include "kvmprof/base/overloaded.h"
#include "kvmprof/perfdata/header/off_cpu_events.h"

#include "destinations/destination.h"

namespace kvmprof::record {
namespace {

ByteBuffer copy_of(Bytes bytes) { return {bytes.begin(), bytes.end()}; }

}  // namespace

bool thread_is_gone(int32_t tid) { return tid > 0 && kill(tid, 0) != 0 && errno == ESRCH; }

RotationPreamble::RotationPreamble(std::vector<perfdata::Event> events)
    : events_(std::move(events)) {
  for (size_t event = 0; event < events_.size(); ++event) {
    if (events_[event].name == perfdata::kGuestOffCpuEvent) wait_event_ = event;
  }
}

void RotationPreamble::add(const perfdata::Record& record, Bytes encoded) {
  is_in_lull_ = false;
  now_ = std::max(now_, record.time);
  if (record.type == perfdata::RecordType::Extension) {
    const auto extension = perfdata::decode_extension(record, std::endian::native);
    if (extension) add_extension(*extension, encoded);
  } else if (perfdata::is_sideband(record.type)) {
    const auto sideband =
        perfdata::decode_sideband(record, events_[record.event].attr, std::endian::native);
    if (sideband) add_sideband(*sideband, encoded);
  } else if (record.type == perfdata::RecordType::Sample && record.event == wait_event_) {
    add_wait(record, encoded);
  }
  if (has_passed(last_sweep_)) forget_the_dead();
}

void RotationPreamble::prepare_switch(bool follows_a_lull,
                                      const std::function<bool(int32_t)>& is_gone) {
  is_in_lull_ = follows_a_lull;
  forget_the_dead();
  // A thread that is gone now may have samples after the cut, but not after the next one.
  for (auto& [tid, thread] : threads_) {
    if (thread.exit_time) continue;
    const bool is_missed = is_gone(tid);
    if (std::exchange(thread.was_missed, is_missed) && is_missed) thread.exit_time = now_;
  }
  // A copy has no time and overtakes the map that shows its use, by as long as a probe may lag.
  constexpr uint64_t kLongestLagNs = 10'000'000'000;
  for (auto& [machine, guest] : guests_) {
    if (!has_passed(guest.boot_time + kLongestLagNs)) continue;
    std::erase_if(guest.files, [](const auto& entry) { return entry.second.is_of_earlier_boot; });
  }
}

RotationPreamble::GuestFile& RotationPreamble::use_file(int32_t machine, uint64_t file) {
  GuestFile& used = guests_[machine].files[file];
  used.is_of_earlier_boot = false;
  return used;
}

std::set<std::pair<std::string_view, BuildId>> RotationPreamble::mapped_files() const {
  std::set<std::pair<std::string_view, BuildId>> files;
  for (const auto& [pid, maps] : processes_) {
    maps.for_each([&](const auto& map) {
      files.emplace(map->path, map->record.build_id.empty() ? map->identity : map->record.build_id);
    });
  }
  return files;
}

void RotationPreamble::forget_file(const std::string& path, const perfdata::Inode& inode) {
  identities_.erase({perfdata::kHostMachine, path, inode});
}

void RotationPreamble::forget_guest(int32_t machine) {
  guests_.erase(machine);
  identities_.erase(identities_.lower_bound({machine, "", {}}),
                    identities_.lower_bound({machine + 1, "", {}}));
}

// One that is gone now may have samples after the cut, but not after the next one.
void RotationPreamble::forget_cgroups(
    const std::function<bool(uint64_t, const std::string&)>& is_gone,
    const std::function<void(uint64_t)>& on_forgotten) {
  for (auto entry = cgroups_.begin(); entry != cgroups_.end();) {
    const bool is_missed = is_gone(entry->first, entry->second.path);
    const bool is_over = std::exchange(entry->second.was_missed, is_missed) && is_missed;
    if (is_over) on_forgotten(entry->first);
    entry = is_over ? cgroups_.erase(entry) : std::next(entry);
  }
}

void RotationPreamble::add_sideband(const perfdata::Sideband& sideband, Bytes encoded) {
  const auto add_symbol = [&](const perfdata::KsymbolRecord& symbol) {
    const AddressRange range = range_of(symbol.start, symbol.size);
    symbol.removed ? kernel_symbols_.erase(range) : kernel_symbols_.add(range, copy_of(encoded));
  };
  std::visit(
      Overloaded{
          [&](const perfdata::MmapRecord& map) { add_map(map, encoded); },
          [&](const perfdata::CommRecord& comm) {
            Thread& thread = threads_[comm.tid];
            thread = {.pid = comm.pid,
                      .name = std::string(comm.name),
                      .namespaces = std::move(thread.namespaces)};
          },
          [&](const perfdata::NamespacesRecord& spaces) {
            threads_.try_emplace(spaces.tid, Thread{.pid = spaces.pid}).first->second.namespaces =
                copy_of(encoded);
          },
          [&](const perfdata::CgroupRecord& cgroup) {
            cgroups_[cgroup.id] = {.path = std::string(cgroup.path)};
          },
          [&](const perfdata::TaskRecord& task) { add_task(task, sideband.id.time); }, add_symbol,
          [](const perfdata::LostRecord&) {}, [](const perfdata::SwitchRecord&) {}},
      sideband.what);
}

void RotationPreamble::add_extension(const perfdata::Extension& extension, Bytes encoded) {
  // Each kind is named, so that a new one does not compile until it has its place here.
  std::visit(
      Overloaded{[&](const perfdata::VmDescription& vm) {
                   guests_[vm.pid].description = copy_of(encoded);
                 },
                 [&](const perfdata::FileIdentity& file) {
                   identities_[{file.machine, file.path, file.inode}] = file.build_id;
                 },
                 [&](const perfdata::GuestSymbolFiles& files) {
                   ByteWriter(guests_[files.machine].given).bytes(encoded);
                 },
                 [&](const perfdata::GuestSymbolTable& table) {
                   symbol_tables_.erase(table.number);
                   if (!table.kallsyms.empty())
                     symbol_tables_[table.number] = SharedBytes(copy_of(encoded));
                 },
                 [&](const perfdata::GuestCode& code) { add_code(code, encoded); },
                 [&](const perfdata::GuestCodeEnd& end) {
                   guests_[end.machine].code.add({end.start, end.end}, copy_of(encoded));
                 },
                 [&](const perfdata::GuestStackMethod& stacks) {
                   guests_[stacks.machine].stack_method = copy_of(encoded);
                 },
                 [&](const perfdata::GuestMap& map) {
                   if (guests_[map.machine].files.contains(map.file))
                     use_file(map.machine, map.file);
                   guests_[map.machine].mms[map.mm].maps.add({map.start, map.end},
                                                             copy_of(encoded));
                 },
                 [&](const perfdata::GuestFileExcerpt& file) {
                   // A reader takes the first.
                   SharedBytes& kept = use_file(file.machine, file.file).excerpt;
                   if (kept.bytes().empty()) kept = SharedBytes(copy_of(encoded));
                 },
                 [&](const perfdata::GuestFileCode& file) {
                   SharedBytes& kept = use_file(file.machine, file.file).code[file.offset];
                   if (kept.bytes().size() < encoded.size()) kept = SharedBytes(copy_of(encoded));
                 },
                 [&](const perfdata::GuestJitNames& names) {
                   ByteBuffer& kept = guests_[names.machine].mms[names.mm].jit_names;
                   if (names.replaces) kept.clear();
                   ByteWriter(kept).bytes(encoded);
                 },
                 [&](const perfdata::GuestGeneratedCode& pages) {
                   guests_[pages.machine].mms[pages.mm].generated_code.add(
                       range_of(pages.address, pages.code.size()), copy_of(encoded));
                 },
                 [&](const perfdata::GuestMmEnd& end) { guests_[end.machine].mms.erase(end.mm); },
                 [&](const perfdata::RecordingTraits&) { traits_ = copy_of(encoded); },
                 [&](const perfdata::GuestResources& resources) {
                   guests_[resources.machine].resources = copy_of(encoded);
                 },
                 [&](const perfdata::JitNames& names) { jit_names_.add(names); },
                 [](const perfdata::HostKernelSymbols&) {},  // read anew for each file
                 [](const perfdata::CpuTaken&) {},
                 [](const perfdata::VcpuHeld&) {},
                 [](const perfdata::VmCounters&) {},
                 [&](const perfdata::GuestTask& task) {
                   if (task.state != 0) guests_[task.machine].waits.add(task);
                 },
                 [&](const perfdata::GuestLook& look) { guests_[look.machine].waits.add(look); },
                 [](const perfdata::Heartbeat&) {},
                 [](const perfdata::FullRing&) {}},
      extension);
}

void RotationPreamble::add_wait(const perfdata::Record& record, Bytes encoded) {
  perfdata::Sample sample;
  if (decode_sample(record, events_[record.event].attr, std::endian::native, sample)) {
    guests_[sample.pid].waits.add_sample(encoded);
  }
}

void RotationPreamble::add_map(const perfdata::MmapRecord& map, Bytes encoded) {
  if (perfdata::is_guest(map.mode)) {
    ByteWriter(guests_[map.pid].given).bytes(encoded);
  } else if (map.mode == perfdata::CpuMode::Kernel) {
    ByteWriter(kernel_maps_).bytes(encoded);
  } else {
    Map kept{.record = map, .path = std::string(map.path)};
    kept.record.path = {};
    kept.identity = identity_of(kept.path, map.inode);
    threads_.try_emplace(map.tid, Thread{.pid = map.pid});
    processes_[map.pid].add(range_of(map.start, map.size),
                            std::make_shared<const Map>(std::move(kept)));
  }
}

void RotationPreamble::add_task(const perfdata::TaskRecord& task, uint64_t time) {
  if (task.exit) {
    const auto found = threads_.find(task.tid);
    if (found != threads_.end()) found->second.exit_time = time;
    return;
  }
  const auto parent = threads_.find(task.parent_tid);
  const bool is_known = parent != threads_.end() && parent->second.pid == task.parent_pid;
  threads_[task.tid] = {.pid = task.pid, .name = is_known ? parent->second.name : std::nullopt};
  if (task.pid != task.tid) return;
  if (time != 0) forget_guest(task.pid);  // the pid is used again
  const auto parents_maps = processes_.find(task.parent_pid);
  const bool inherits = parents_maps != processes_.end() && !task.already_running;
  processes_.insert_or_assign(task.pid, inherits ? Maps(parents_maps->second) : Maps());
}

void RotationPreamble::add_code(const perfdata::GuestCode& code, Bytes encoded) {
  Guest& guest = guests_[code.machine];
  if (!code.module.empty()) return guest.code.add({code.start, code.end}, copy_of(encoded));
  guest.kernel = copy_of(encoded);
  guest.code = {};
  // The same kernel is told of again after a lapse.
  const std::pair boot(code.start, code.build_id);
  const auto former = std::exchange(guest.boot, boot);
  if (former == boot || former.first == 0) return;
  guest.boot_time = now_;
  for (auto& [number, file] : guest.files) file.is_of_earlier_boot = true;
}

void RotationPreamble::forget_the_dead() {
  last_sweep_ = now_;
  std::erase_if(threads_, [&](const auto& entry) {
    return entry.second.exit_time && has_passed(*entry.second.exit_time);
  });
  absl::flat_hash_set<int32_t> living;
  for (const auto& [tid, thread] : threads_) living.insert(thread.pid);
  absl::erase_if(processes_, [&](const auto& entry) {
    if (living.contains(entry.first)) return false;
    if (entry.first != perfdata::kDefaultGuest) forget_guest(entry.first);
    return true;
  });
  jit_names_.forget_unused(now_ - std::min(now_, kAfterlifeNs),
                           [&](int32_t pid) { return living.contains(pid); });
  // A probe's last records may come after the end of its VMM.
  std::erase_if(guests_, [&](const auto& entry) {
    return entry.second.description.empty() && entry.second.given.empty() &&
           !has_process(entry.first);
  });
}

BuildId RotationPreamble::identity_of(const std::string& path, const perfdata::Inode& inode) const {
  const auto found = identities_.find({perfdata::kHostMachine, path, inode});
  return found == identities_.end() ? BuildId() : found->second;
}

// Records that are kept encoded bear their old times, which precede every sample of the next file.
void RotationPreamble::write_to(const std::function<void(Bytes)>& write) const {
  ByteBuffer out = traits_;  // what is encoded anew gathers here
  const auto append = [&](Bytes records) {
    write(std::exchange(out, {}));
    write(records);
  };
  for (const auto& [key, build_id] : identities_) {
    const auto& [machine, path, inode] = key;
    perfdata::encode_extension(perfdata::FileIdentity{machine, path, inode, build_id}, 0, out);
  }
  append(kernel_maps_);
  kernel_symbols_.for_each(append);
  for (const auto& [id, cgroup] : cgroups_)
    encode_synthesized(perfdata::CgroupRecord{id, cgroup.path}, 0, events_.front(), out);
  for (const auto& [tid, thread] : threads_) {
    append(thread.namespaces);
    if (!thread.name) continue;
    encode_synthesized(perfdata::CommRecord{.pid = thread.pid, .tid = tid, .name = *thread.name}, 0,
                       events_.front(), out);
  }
  for (const auto& process : processes_) {
    process.second.for_each([&](const auto& map) { encode_map(process.first, *map, out); });
  }
  jit_names_.encode(out);
  for (const auto& [number, table] : symbol_tables_) append(table.bytes());
  for (const auto& [machine, guest] : guests_) {
    append(guest.description);
    append(guest.given);
    append(guest.stack_method);
    append(guest.resources);
    append(guest.kernel);
    guest.code.for_each(append);
    for (const auto& [number, file] : guest.files) {
      append(file.excerpt.bytes());
      for (const auto& [offset, pages] : file.code) append(pages.bytes());
    }
    for (const auto& [number, mm] : guest.mms) {
      mm.maps.for_each(append);
      append(mm.jit_names);
      mm.generated_code.for_each(append);
    }
    if (wait_event_) guest.waits.encode(events_[*wait_event_].attr, now_, out);
  }
  write(out);
}

void RotationPreamble::encode_map(int32_t pid, const Map& map, ByteBuffer& out) const {
  perfdata::MmapRecord record = map.record;
  record.pid = record.tid = pid;
  record.path = map.path;
  const auto identify = [&](const BuildId& id) {
    perfdata::encode_extension(
        perfdata::FileIdentity{.path = map.path, .inode = record.inode, .build_id = id}, 0, out);
  };
  // The file may have been overwritten, or its inode used again, since it was mapped.
  const BuildId latest = identity_of(map.path, record.inode);
  const bool is_outdated = !map.identity.empty() && map.identity != latest;
  if (is_outdated) identify(map.identity);
  encode_synthesized(record, 0, events_.front(), out);
  if (is_outdated) identify(latest);
}

}  // namespace kvmprof::record
