#include "kvmprof/resolve/store/vm_lives.h"

#include "kvmprof/base/text.h"

namespace kvmprof::resolve {

std::string_view machine_label(const RecordedVm* vm) {
  return vm ? std::string_view(vm->label) : "[host]";
}

void VmLives::apply(const perfdata::TaskRecord& task) {
  if (task.already_running) return;
  const auto vcpu = vcpu_threads_.find(task.tid);
  if (vcpu != vcpu_threads_.end() && (task.exit || vcpu->second->sampled))
    vcpu_threads_.erase(vcpu);
  if (!present_.contains(task.tid)) return;
  if (!task.exit) return on_new_program(task.tid);
  Life& life = life_of(task.tid);
  // The VM's vCPUs may outlast the main thread for a moment, so the pid is not passed on yet.
  life.ended = !std::exchange(life.awaits_predecessors_exit, false) || life.vm->sampled;
}

void VmLives::apply(const perfdata::CommRecord& comm) {
  if (comm.exec && present_.contains(comm.pid)) on_new_program(comm.pid);
}

// A VM that has not run yet was described ahead of its own start.
void VmLives::on_new_program(int32_t pid) {
  if (const Life& life = life_of(pid); !life.vm->sampled && !life.ended) return;
  pass_on_pid(pid);
  forget_threads(pid);
}

void VmLives::apply(const perfdata::VmDescription& description, uint64_t time) {
  const auto differ = [](const std::string& a, const std::string& b) {
    return !a.empty() && !b.empty() && a != b;
  };
  const auto& [pid, name, uuid, vcpus, disks, helpers] = description;
  const Life& known = life_of(pid);
  if (known.ended || differ(known.vm->name, name) || differ(known.vm->uuid, uuid)) {
    // A description without a time can overtake the last records of the earlier VM.
    const bool is_early = time == 0 && !known.ended;
    pass_on_pid(pid);
    life_of(pid).awaits_predecessors_exit = is_early;
    if (!is_early || vcpus.empty()) forget_threads(pid);
  }
  life_of(pid).has_vmm = true;
  RecordedVm& vm = present(pid);
  if (!uuid.empty()) vm.uuid = uuid;
  if (!name.empty()) vm.label = printable(vm.name = name);
  vm.vcpu_count = std::max(vm.vcpu_count, vcpus.size());
  for (const auto& [index, tid] : vcpus) vcpu_threads_[tid] = &vm;
}

MachineId VmLives::machine_of(int32_t field) {
  if (field == perfdata::kHostMachine) return MachineId::Host;
  return field == perfdata::kDefaultGuest ? MachineId::DefaultGuest : present(field).id;
}

const RecordedVm& VmLives::run_by(int32_t pid, int32_t tid) {
  auto known = vcpu_threads_.find(tid);
  if (known == vcpu_threads_.end() || known->second->pid != pid) {
    expect_vmm(pid);
    known = vcpu_threads_.insert_or_assign(tid, &present(pid)).first;
  }
  known->second->sampled = true;
  return *known->second;
}

std::vector<const RecordedVm*> VmLives::sampled() const {
  std::vector<const RecordedVm*> vms;
  for (const auto& [rank, life] : lives_) {
    if (life.vm->sampled) vms.push_back(life.vm.get());
  }
  return vms;
}

void VmLives::expect_vmm(int32_t pid) {
  if (life_of(pid).ended) on_new_program(pid);
  life_of(pid).has_vmm = true;
}

const RecordedVm* VmLives::vm_of_vmm(int32_t pid) const {
  const auto present = present_.find(pid);
  if (present == present_.end()) return nullptr;
  const Life& life = lives_.at(*present);
  return life.has_vmm ? life.vm.get() : nullptr;
}

std::vector<const RecordedVm*> VmLives::with_vmms() const {
  std::vector<const RecordedVm*> vms;
  for (const auto& [rank, life] : lives_) {
    if (life.has_vmm) vms.push_back(life.vm.get());
  }
  return vms;
}

VmLives VmLives::survivors() const {
  VmLives next = *this;
  std::erase_if(next.lives_, [](const auto& entry) { return entry.second.ended_in_earlier_epoch; });
  for (auto& [rank, life] : next.lives_) life.ended_in_earlier_epoch = life.ended;
  absl::erase_if(next.present_, [&](const auto& entry) { return !next.holds(entry); });
  absl::erase_if(next.vcpu_threads_,
                 [&](const auto& entry) { return !next.holds(entry.second->rank()); });
  return next;
}

void VmLives::import(const RecordedVm& vm, const VmLives& other) {
  if (holds(vm.rank())) return;
  (lives_[vm.rank()] = other.lives_.at(vm.rank())).ended_in_earlier_epoch = true;
}

RecordedVm& VmLives::add(RecordedVm vm) {
  vm.id = MachineId{++last_id_};
  const RecordedVm::Rank rank = vm.rank();
  return *(lives_[rank] = {std::make_shared<RecordedVm>(std::move(vm)), true}).vm;
}

void VmLives::copy_vcpu_threads(const VmLives& other) {
  vcpu_threads_.clear();
  for (const auto& [tid, vm] : other.vcpu_threads_) vcpu_threads_[tid] = nullptr;
}

VmLives::Life& VmLives::life_of(int32_t pid) {
  const auto [present, is_new] = present_.try_emplace(pid, MachineId{last_id_ + 1});
  Life& life = lives_[*present];
  if (is_new) {
    life.vm = std::make_shared<RecordedVm>(
        RecordedVm{.id = MachineId{++last_id_}, .pid = pid, .label = std::to_string(pid)});
  }
  return life;
}

void VmLives::pass_on_pid(int32_t pid) {
  Life& earlier = life_of(pid);
  earlier.ended = true;
  present_.erase(pid);
  present(pid).predecessors = earlier.vm->predecessors + 1;
}

void VmLives::forget_threads(int32_t pid) {
  absl::erase_if(vcpu_threads_, [&](const auto& entry) { return entry.second->pid == pid; });
}

}  // namespace kvmprof::resolve
