#include "x86/linux/task_tracker.h"

namespace kvmprof::guest {
namespace {

constexpr uint64_t kTaskIsExiting = 0x4;
constexpr uint64_t kTaskIsKernelThread = 0x200000;
// With more VMAs than this, a sample's code has no names.
constexpr size_t kMaxLookUps = 64;

// With isolation, user mode runs on the second of a pair of pgds.
bool is_loaded(GuestPhysical pgd, const VcpuState& vcpu) {
  const GuestPhysical loaded = PageTables::of(vcpu).root;
  return loaded == pgd || (loaded == pgd + kGuestPageSize && pgd.value % (2 * kGuestPageSize) == 0);
}

}  // namespace

std::optional<CurrentTask> TaskTracker::find_task(
    HeldMemory& memory, const VcpuState& vcpu,
    const std::shared_ptr<GuestTaskReader>& task_reader) {
  begin(memory, task_reader);
  return enter(read_current(vcpu), &vcpu);
}

std::optional<CurrentTask> TaskTracker::enter_waiting_task(
    HeldMemory& memory, GuestVirtual task, const std::shared_ptr<GuestTaskReader>& task_reader) {
  begin(memory, task_reader);
  return enter(task, nullptr);
}

void TaskTracker::begin(HeldMemory& memory, const std::shared_ptr<GuestTaskReader>& task_reader) {
  forget_task();
  if (task_reader_ != task_reader) {
    task_reader_ = task_reader;
    slot_.reset();
    known_pages_.fill({});
    cgroup_paths_ = {};
  }
  reader_.emplace(memory, *task_reader_->kernel, &known_pages_);
}

std::optional<CurrentTask> TaskTracker::enter(GuestVirtual task, const VcpuState* vcpu) {
  StructReader& reader = *reader_;
  const TaskLayout& layout = task_reader_->tasks;
  CurrentTask found{.pid = reader.integer(task, layout.pid),
                    .tid = reader.integer(task, layout.tid),
                    .comm = reader.text(task + layout.comm.offset, layout.comm.size)};
  // __schedule() counts a switch before it makes it, with interrupts off in between.
  if (vcpu && vcpu->takes_interrupts && layout.voluntary_switches.size > 0) {
    found.turn = 1 + reader.value(task, layout.voluntary_switches) +
                 reader.value(task, layout.forced_switches);
  }
  const auto is_pid = [](int32_t id) { return id >= 0 && id <= TaskLayout::kMostPids; };
  if (!is_pid(found.pid) || !is_pid(found.tid) || !enter_mm(task, vcpu) || !reader.take_ok()) {
    forget_task();
    return std::nullopt;
  }
  task_ = task;
  return found;
}

// Each CPU has a GDT of its own among its per-CPU variables, which it sees through an alias. The
// GDT thus leads to the other variables in any mode, while the segment base is the user's until the
// entry code has swapped it.
GuestVirtual TaskTracker::read_current(const VcpuState& vcpu) {
  StructReader& reader = *reader_;
  const PerCpuLayout& layout = task_reader_->per_cpu;
  const bool is_new = !slot_ || slot_->gdt_base != vcpu.gdt_base;
  if (is_new || (!slot_->is_certain && vcpu.in_kernel())) {
    const std::optional<GuestPhysical> gdt = reader.physical_of(GuestVirtual(vcpu.gdt_base));
    if (!gdt) return {};
    const auto physical_of = [&](GuestVirtual variable) {
      return reader.physical_of(vcpu.long_mode
                                    ? variable + vcpu.gs_base
                                    : GuestVirtual((variable.value + vcpu.fs_base) & UINT32_MAX));
    };
    const auto certain =
        physical_of(layout.gdt) == gdt ? physical_of(layout.current_task) : std::nullopt;
    // The variables are also in one piece of RAM, unless the guest has percpu_alloc=page.
    slot_ = {vcpu.gdt_base, certain.value_or(*gdt + (layout.current_task - layout.gdt)),
             certain.has_value()};
  }
  uint64_t task = 0;
  reader.memory().read(slot_->address, mutable_bytes_of(task).first(reader.word_size()));
  return GuestVirtual(task);
}

// False when the vCPU's state cannot be this task's.
bool TaskTracker::enter_mm(GuestVirtual task, const VcpuState* vcpu) {
  StructReader& reader = *reader_;
  const TaskLayout& layout = task_reader_->tasks;
  const uint64_t flags = reader.value(task, layout.flags);
  const GuestVirtual mm = reader.pointer(task, layout.mm);
  // Kernel threads and exiting tasks run on whatever tables were loaded before them.
  if (mm == GuestVirtual() || (flags & kTaskIsKernelThread) != 0) {
    return (vcpu == nullptr || vcpu->in_kernel()) &&
           (reader.pointer(task, layout.leader) == task || (flags & kTaskIsExiting) != 0);
  }
  const auto pgd = reader.physical_of(reader.pointer(mm, layout.pgd));
  if (!pgd || (vcpu != nullptr && !is_loaded(*pgd, *vcpu))) return false;
  own_tables_ = vcpu != nullptr ? PageTables::of(*vcpu) : task_reader_->kernel->tables;
  if (vcpu == nullptr) own_tables_->root = *pgd;
  if (!task_reader_->programs) return true;

  const auto& fields = task_reader_->programs->vmas.mm;
  seen_.mm = {.address = mm,
              .id = reader.value(mm, fields.id),
              .tables = *own_tables_,
              .code_pages = reader.value(mm, fields.code_pages),
              .vdso = reader.value(mm, fields.vdso),
              .vdso_image = reader.pointer(mm, fields.vdso_image),
              .task = task};
  seen_.vmas.clear();
  seen_.unmapped_addresses.clear();
  seen_.stack.reset();
  has_mm_ = true;
  return true;
}

void TaskTracker::look_up(uint64_t address) {
  const auto contains = [&](const ExecutableVma& vma) { return vma.range.contains(address); };
  if (!has_mm_ || std::ranges::any_of(seen_.vmas, contains)) return;
  if (seen_.vmas.size() + seen_.unmapped_addresses.size() == kMaxLookUps) {
    has_mm_ = false;
    return;
  }
  VmaReader reader = vmas();
  const std::optional<VmaReader::Vma> vma = reader.vma_at(address);
  if (const std::optional<ExecutableVma> code = vma ? reader.code_of(*vma) : std::nullopt) {
    seen_.vmas.push_back(*code);
  } else {
    seen_.unmapped_addresses.push_back(address);
  }
}

void TaskTracker::look_up_copy(const SampledVmas::Copy& stack) {
  seen_.stack = stack;
  look_up(stack.ip);
  const SentMapsCache::Ranges ranges = task_reader_->sent_maps.ranges_of(seen_.mm);
  if (!ranges) return;
  for (ByteReader words(stack.words); words.remaining() >= stack.word_size;) {
    const uint64_t word = words.word(stack.word_size);
    const auto range = std::ranges::upper_bound(*ranges, word, {}, &AddressRange::end);
    if (range == ranges->end() || !range->contains(word)) continue;
    // One unmapped address is enough to take the name from the whole range.
    const auto is_in_range = [&](uint64_t unmapped) { return range->contains(unmapped); };
    if (std::ranges::none_of(seen_.unmapped_addresses, is_in_range)) look_up(word);
  }
}

bool TaskTracker::is_one_vma(AddressRange range) {
  const std::optional<VmaReader::Vma> vma = vmas().vma_at(range.start);
  return vma && range.end <= vma->range.end;
}

}  // namespace kvmprof::guest
