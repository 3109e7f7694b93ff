#include "kvmprof/resolve/merge/name_importer.h"

#include <algorithm>

#include <fmt/core.h>

namespace kvmprof::resolve {
namespace {

// With what the tables that find them take, at their usual fill.
constexpr size_t kBytesPerText = 128;
constexpr size_t kBytesPerDso = sizeof(Dso) + 256;
constexpr size_t kBytesPerFunction = 160;
constexpr size_t kBytesPerFrame = 160;
constexpr size_t kBytesPerLevel = 64;
constexpr size_t kBytesPerStack = 20;
constexpr size_t kBytesPerVm = 512;

// An offset in a file or module means the same wherever that build runs. Any other address holds
// for one machine, and the Dso's own path tells which process or guest.
std::string scope_of_addresses(const Dso::Description& dso, std::string_view host) {
  if (dso.remains) return dso.remains->scope;
  const bool has_offsets = dso.kind == Dso::Kind::File || dso.kind == Dso::Kind::Module;
  return has_offsets && !dso.build_id.empty() ? "" : fmt::format("{} {}", host, *dso.path);
}

}  // namespace

Dso::SharedName MergedStore::text(std::string_view text) {
  if (const auto known = texts_.find(text); known != texts_.end()) return known->second;
  auto kept = std::make_shared<const std::string>(text);
  texts_.emplace(*kept, kept);
  bytes_ += kBytesPerText + text.size();
  return kept;
}

FrameId NameImporter::import(FrameId frame) {
  if (index_of(frame) >= frames_.size()) frames_.resize(from_.stacks().frames.size());
  std::optional<FrameId>& imported = frames_[index_of(frame)];
  if (!imported) imported = add_frame(frame);
  return *imported;
}

// The recursion goes no deeper than a stack may be.
StackId NameImporter::import(StackId stack) {
  if (index_of(stack) >= stacks_.size()) stacks_.resize(from_.stacks().tops.size());
  StackId& imported = stacks_[index_of(stack)];
  if (stack == StackId::Empty || imported != StackId::Empty) return imported;
  const StackTop& top = from_.stacks().tops[stack];
  const StackTop renamed{import(top.callers), import(top.frame)};
  auto& tops = to_.store_.stacks().tops;
  const size_t known = tops.size();
  imported = tops.intern(renamed);
  to_.bytes_ += kBytesPerStack * (tops.size() - known);
  return imported;
}

Task NameImporter::import(Task task) {
  if (task.origin) {
    const Origin*& origin = origins_[task.origin];
    if (!origin) origin = to_.origins_.import(*task.origin);
    task.origin = origin;
  }
  if (!task.vm) task.comm = from_.comm_history().in_hindsight(task.comm);
  for (Name* const name : {&task.comm, &task.guest_cgroup, &task.cgroup, &task.cgroup_namespace}) {
    if (*name) *name = import_comm(*name);
  }
  const Name host = task.origin ? task.origin->host : nullptr;
  task.vm = import_vm(task.vm, host);
  task.owner = import_vm(task.owner, host);
  return task;
}

Name NameImporter::import_comm(Name comm) {
  Name& imported = comms_[comm];
  if (!imported) {
    imported = to_.store_.comm_history().import(comm, from_.comm_history());
    if (to_.counted_comms_.insert(imported).second) to_.bytes_ += kBytesPerText + comm->size();
  }
  return imported;
}

FrameId NameImporter::add_frame(FrameId id) {
  Symbolizer& source = from_.symbolizer();
  Frame frame = from_.stacks().frames[id];
  const Site site = source.site(id);
  if (frame.dso) frame.dso = import_dso(*frame.dso, !source.function(site.function).symbol.empty());

  const bool is_exact = to_.lines_ == Lines::Read;
  const uint64_t offset = is_exact ? site.offset : 0;
  MergedStore::FrameKey key{frame.dso, offset, is_exact ? frame.role : FrameRole::Executing, {}};
  std::vector<InlineFrame> levels = source.levels(id, to_.lines_);
  const FunctionId outermost = import_function(source.function(site.function), frame.dso);
  Symbolizer& target = to_.store_.symbolizer();
  for (InlineFrame& level : levels) {
    Function function = target.function(outermost);
    if (const Function& own = source.function(level.function); own.inlined) {
      function.symbol = *to_.text(own.symbol);
      function.inlined = true;
    }
    level.function = target.add_function(function);
    if (level.file) level.file = to_.text(*level.file).get();
    std::get<3>(key).emplace_back(level.function, level.file, level.line);
  }

  const auto [known, is_new] = to_.frames_.try_emplace(std::move(key));
  if (!is_new) return known->second;
  frame.serial = static_cast<uint32_t>(to_.frames_.size());
  known->second = to_.store_.stacks().frames.intern(frame);
  target.give_names(known->second, offset, levels);
  to_.bytes_ += kBytesPerFrame + (kBytesPerLevel * levels.size());
  return known->second;
}

const Dso* NameImporter::import_dso(const Dso& dso, bool is_named) {
  const Dso*& imported = dsos_[{&dso, is_named}];
  if (imported) return imported;
  const Dso::Description& whole = dso.description();
  const bool in_guest_kernel = whole.machine != MachineId::Host;
  const bool has_pid = dso.stable_name() != *whole.short_name;
  const Dso::Description light{
      .kind = whole.kind,
      .path = to_.text(has_pid ? dso.stable_name() : std::string_view(*whole.path)),
      .short_name = to_.text(dso.stable_name()),
      .build_id = whole.build_id,
      .machine = in_guest_kernel ? MachineId::DefaultGuest : MachineId::Host,
      .in_guest_program = whole.in_guest_program,
      .sought = whole.sought,
      .remains = Dso::Remains{
          dso.coverage(), is_named ? "" : scope_of_addresses(whole, from_.metadata().hostname)}};
  const Dso*& known = to_.dsos_[{light.kind, light.path.get(), light.short_name.get(),
                                 light.build_id, in_guest_kernel || light.in_guest_program,
                                 light.sought, light.remains->coverage, light.remains->scope}];
  if (!known) {
    known = to_.store_.keep(std::make_shared<Dso>(light, [] { return Dso::Contents(); }));
    to_.bytes_ += kBytesPerDso + (2 * light.remains->scope.size());
  }
  return imported = known;
}

FunctionId NameImporter::import_function(const Function& function, const Dso* dso) {
  Symbolizer& target = to_.store_.symbolizer();
  Function renamed = function;
  if (!dso) return target.add_function(renamed);
  const Dso::Description& file = dso->description();
  renamed.dso = file.short_name.get();
  if (function.symbol.empty()) {
    const auto next = static_cast<uint32_t>(to_.builds_.size());
    renamed.build =
        to_.builds_.try_emplace(file.build_id.hex() + file.remains->scope, next).first->second;
    return target.add_function(renamed);
  }
  const Name symbol = to_.text(function.symbol).get();
  renamed.symbol = *symbol;
  const auto [known, is_new] = to_.functions_.try_emplace({renamed.dso, symbol, function.mode});
  if (is_new) {
    known->second = target.add_function(renamed);
    to_.bytes_ += kBytesPerFunction;
  }
  return known->second;
}

const RecordedVm* NameImporter::import_vm(const RecordedVm* vm, Name host) {
  if (!vm) return nullptr;
  const bool is_known = !vm->name.empty() || !vm->uuid.empty();
  RecordedVm*& merged =
      to_.vms_[is_known ? MergedStore::VmKey{vm->name, vm->uuid, nullptr, 0, 0}
                        : MergedStore::VmKey{"", "", host, vm->pid, vm->predecessors}];
  if (!merged) {
    merged = &to_.store_.vm_lives().add(*vm);
    if (vm->name.empty() && host && *host != to_.store_.metadata().hostname)
      merged->label = fmt::format("{}@{}", vm->pid, *host);
    to_.bytes_ += kBytesPerVm;
  }
  merged->vcpu_count = std::max(merged->vcpu_count, vm->vcpu_count);
  merged->sampled |= vm->sampled;
  merged->guessed_stacks |= vm->guessed_stacks;
  merged->has_tasks = vm->has_tasks;
  merged->has_waits = vm->has_waits;
  merged->has_kernel_symbols = vm->has_kernel_symbols;
  return merged;
}

}  // namespace kvmprof::resolve
