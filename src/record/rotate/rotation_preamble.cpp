#include "rotate/rotation_preamble.h"

#include <absl/container/flat_hash_set.h>

#include "kvmprof/base/overloaded.h"

namespace kvmprof::record {
namespace {

// A thread is still sampled for a moment after its exit record.
constexpr uint64_t kAfterlifeNs = 1'000'000'000;

ByteBuffer copy_of(Bytes bytes) { return {bytes.begin(), bytes.end()}; }

}  // namespace

void RotationPreamble::add(const perfdata::Record& record, Bytes encoded) {
  if (record.type == perfdata::RecordType::Extension) {
    const auto extension = perfdata::decode_extension(record, std::endian::native);
    if (extension) add_extension(*extension, encoded);
  } else if (perfdata::is_sideband(record.type)) {
    const auto sideband =
        perfdata::decode_sideband(record, events_[record.event].attr, std::endian::native);
    if (sideband) add_sideband(*sideband, encoded);
  }
  if (record.time > last_sweep_ + kAfterlifeNs) forget_the_dead(record.time);
}

void RotationPreamble::add_sideband(const perfdata::Sideband& sideband, Bytes encoded) {
  const auto add_symbol = [&](const perfdata::KsymbolRecord& symbol) {
    const AddressRange range = range_of(symbol.start, symbol.size);
    symbol.removed ? kernel_symbols_.erase(range) : kernel_symbols_.add(range, copy_of(encoded));
  };
  std::visit(Overloaded{[&](const perfdata::MmapRecord& map) { add_map(map, encoded); },
                        [&](const perfdata::CommRecord& comm) {
                          threads_[comm.tid] = {.pid = comm.pid, .name = std::string(comm.name)};
                        },
                        [&](const perfdata::TaskRecord& task) { add_task(task, sideband.id.time); },
                        add_symbol, [](const perfdata::LostRecord&) {},
                        [](const perfdata::SwitchRecord&) {}},
             sideband.what);
}

void RotationPreamble::add_extension(const perfdata::Extension& extension, Bytes encoded) {
  // Each kind is named, so that a new one does not compile until it has its place here.
  std::visit(
      Overloaded{
          [&](const perfdata::VmDescription& vm) {
            guests_[vm.pid].description = copy_of(encoded);
          },
          [&](const perfdata::FileIdentity& file) {
            identities_[{file.machine, file.path, file.inode}] = file.build_id;
          },
          [&](const perfdata::GuestSymbolFiles& files) {
            ByteWriter(guests_[files.machine].given).bytes(encoded);
          },
          [&](const perfdata::GuestCode& code) { add_code(code, encoded); },
          [&](const perfdata::GuestCodeEnd& end) {
            guests_[end.machine].code.add({end.start, end.end}, copy_of(encoded));
          },
          [&](const perfdata::GuestStackMethod& stacks) {
            guests_[stacks.machine].stack_method = copy_of(encoded);
          },
          [&](const perfdata::GuestMap& map) {
            guests_[map.machine].spaces[map.space].add({map.start, map.end}, copy_of(encoded));
          },
          [&](const perfdata::GuestSpaceEnd& end) { guests_[end.machine].spaces.erase(end.space); },
          [](const perfdata::GuestTask&) {}, [](const perfdata::Heartbeat&) {},
          [](const perfdata::FullRing&) {}},
      extension);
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
  const auto parents_maps = processes_.find(task.parent_pid);
  const bool inherits = parents_maps != processes_.end() && !task.already_running;
  processes_.insert_or_assign(task.pid, inherits ? Maps(parents_maps->second) : Maps());
}

void RotationPreamble::add_code(const perfdata::GuestCode& code, Bytes encoded) {
  Guest& guest = guests_[code.machine];
  if (code.module.empty()) {
    guest.kernel = copy_of(encoded);
    guest.code = {};
  } else {
    guest.code.add({code.start, code.end}, copy_of(encoded));
  }
}

void RotationPreamble::forget_the_dead(uint64_t now) {
  last_sweep_ = now;
  std::erase_if(threads_, [&](const auto& entry) {
    return entry.second.exit_time && *entry.second.exit_time + kAfterlifeNs < now;
  });
  absl::flat_hash_set<int32_t> living;
  for (const auto& [tid, thread] : threads_) living.insert(thread.pid);
  absl::erase_if(processes_, [&](const auto& entry) {
    if (living.contains(entry.first)) return false;
    if (entry.first != perfdata::kDefaultGuest) guests_.erase(entry.first);
    return true;
  });
}

BuildId RotationPreamble::identity_of(const std::string& path, const perfdata::Inode& inode) const {
  const auto found = identities_.find({perfdata::kHostMachine, path, inode});
  return found == identities_.end() ? BuildId() : found->second;
}

// What is kept as it came keeps its time, which is before that of any sample to come.
ByteBuffer RotationPreamble::encode() const {
  ByteBuffer out;
  const auto append = [&](Bytes records) { ByteWriter(out).bytes(records); };
  for (const auto& [key, build_id] : identities_) {
    const auto& [machine, path, inode] = key;
    perfdata::encode_extension(perfdata::FileIdentity{machine, path, inode, build_id}, 0, out);
  }
  append(kernel_maps_);
  kernel_symbols_.for_each(append);
  for (const auto& [tid, thread] : threads_) {
    if (!thread.name) continue;
    encode_untimed(perfdata::CommRecord{.pid = thread.pid, .tid = tid, .name = *thread.name}, out);
  }
  for (const auto& process : processes_) {
    process.second.for_each([&](const auto& map) { encode_map(process.first, *map, out); });
  }
  for (const auto& [machine, guest] : guests_) {
    append(guest.description);
    append(guest.given);
    append(guest.stack_method);
    append(guest.kernel);
    guest.code.for_each(append);
    for (const auto& [number, maps] : guest.spaces) maps.for_each(append);
  }
  return out;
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
  encode_untimed(record, out);
  if (is_outdated) identify(latest);
}

void RotationPreamble::encode_untimed(const decltype(perfdata::Sideband::what)& what,
                                      ByteBuffer& out) const {
  perfdata::SampleId origin{.pid = 0, .tid = 0, .cpu = 0};
  origin.id = events_.front().ids.front();
  perfdata::encode_sideband({.id = origin, .what = what}, events_.front().attr, out);
}

}  // namespace kvmprof::record
