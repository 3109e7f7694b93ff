#include "x86/linux/task_tracker.h"

#include <algorithm>

namespace kvmprof::guest {
namespace {

constexpr uint64_t kTaskIsExiting = 0x4;
constexpr uint64_t kTaskIsKernelThread = 0x200000;
// Beyond these, a sample's code has no names.
constexpr size_t kMaxLookUps = 64;

// With isolation, user mode runs on the second of a pair of top tables.
bool is_loaded(GuestPhysical top_table, const VcpuState& vcpu) {
  const GuestPhysical loaded = PageTables::of(vcpu).root;
  return loaded == top_table ||
         (loaded == top_table + kGuestPageSize && top_table.value % (2 * kGuestPageSize) == 0);
}

}  // namespace

std::optional<CurrentTask> TaskTracker::find_task(HeldMemory& memory, const VcpuState& vcpu,
                                                  const std::shared_ptr<GuestTaskReader>& atlas) {
  has_space_ = false;
  if (atlas_ != atlas) {
    atlas_ = atlas;
    slot_.reset();
  }
  StructReader& reader = reader_.emplace(memory, *atlas_->kernel);
  const TaskLayout& layout = atlas_->tasks;
  const GuestVirtual task = read_current(vcpu);
  CurrentTask found{.pid = reader.integer(task, layout.pid),
                    .tid = reader.integer(task, layout.tid),
                    .comm = reader.text(task + layout.comm.offset, layout.comm.size)};
  const auto is_pid = [](int32_t id) { return id >= 0 && id <= TaskLayout::kMostPids; };
  if (!is_pid(found.pid) || !is_pid(found.tid) || !enter_space(task, vcpu) || !reader.settle()) {
    has_space_ = false;
    return std::nullopt;
  }
  return found;
}

// Each CPU has a GDT of its own among its per-CPU variables, which it sees through an alias. So
// that leads to the others in any mode, while the segment base is the user's until the entry code
// has swapped it.
GuestVirtual TaskTracker::read_current(const VcpuState& vcpu) {
  StructReader& reader = *reader_;
  const PerCpuLayout& layout = atlas_->per_cpu;
  const bool is_new = !slot_ || slot_->gdt_base != vcpu.gdt_base;
  if (is_new || (!slot_->is_certain && vcpu.privilege == 0)) {
    const std::optional<GuestPhysical> gdt = reader.place_of(GuestVirtual(vcpu.gdt_base));
    if (!gdt) return {};
    const auto place_of = [&](GuestVirtual variable) {
      return reader.place_of(vcpu.long_mode
                                 ? variable + vcpu.gs_base
                                 : GuestVirtual((variable.value + vcpu.fs_base) & UINT32_MAX));
    };
    const auto certain = place_of(layout.gdt) == gdt ? place_of(layout.current_task) : std::nullopt;
    // The variables are also in one piece of RAM, unless the guest has percpu_alloc=page.
    slot_ = {vcpu.gdt_base, certain.value_or(*gdt + (layout.current_task - layout.gdt)),
             certain.has_value()};
  }
  uint64_t task = 0;
  reader.memory().read(slot_->address, mutable_bytes_of(task).first(reader.word_size()));
  return GuestVirtual(task);
}

// False when the vCPU's state cannot be this task's.
bool TaskTracker::enter_space(GuestVirtual task, const VcpuState& vcpu) {
  StructReader& reader = *reader_;
  const TaskLayout& layout = atlas_->tasks;
  const uint64_t flags = reader.value(task, layout.flags);
  const GuestVirtual mm = reader.pointer(task, layout.mm);
  // These run on whatever tables were loaded before them.
  if (mm == GuestVirtual() || (flags & kTaskIsKernelThread) != 0) {
    return vcpu.privilege == 0 &&
           (reader.pointer(task, layout.leader) == task || (flags & kTaskIsExiting) != 0);
  }
  const auto top_table = reader.place_of(reader.pointer(mm, layout.top_table));
  if (!top_table || !is_loaded(*top_table, vcpu)) return false;
  if (!atlas_->programs) return true;

  const auto& fields = atlas_->programs->areas.mm;
  sighting_.space = {.mm = mm,
                     .id = reader.value(mm, fields.id),
                     .tables = PageTables::of(vcpu),
                     .code_pages = reader.value(mm, fields.code_pages),
                     .vdso = reader.value(mm, fields.vdso)};
  sighting_.areas.clear();
  sighting_.strays.clear();
  has_space_ = true;
  return true;
}

AreaReader TaskTracker::areas() { return {*reader_, *atlas_->programs, sighting_.space}; }

void TaskTracker::look_up(uint64_t address) {
  const auto contains = [&](const ExecutableVma& area) { return area.range.contains(address); };
  if (!has_space_ || std::ranges::any_of(sighting_.areas, contains)) return;
  if (sighting_.areas.size() + sighting_.strays.size() == kMaxLookUps) {
    has_space_ = false;
    return;
  }
  AreaReader reader = areas();
  const std::optional<AreaReader::Area> area = reader.area_at(address);
  if (const std::optional<ExecutableVma> code = area ? reader.code_of(*area) : std::nullopt) {
    sighting_.areas.push_back(*code);
  } else {
    sighting_.strays.push_back(address);
  }
}

void TaskTracker::look_up_words(Bytes stack, size_t word_size) {
  const SentMapsCache::Ranges ranges = atlas_->ledger.ranges_of(sighting_.space);
  if (!ranges) return;
  for (ByteReader words(stack); words.remaining() >= word_size;) {
    const uint64_t word = words.word(word_size);
    const auto range = std::ranges::upper_bound(*ranges, word, {}, &AddressRange::end);
    if (range == ranges->end() || !range->contains(word)) continue;
    // One stray is enough to take the name from the whole range.
    const auto is_in_range = [&](uint64_t stray) { return range->contains(stray); };
    if (std::ranges::none_of(sighting_.strays, is_in_range)) look_up(word);
  }
}

bool TaskTracker::is_one_area(AddressRange range) {
  const std::optional<AreaReader::Area> area = areas().area_at(range.start);
  return area && range.end <= area->range.end;
}

SampledSpace TaskTracker::account_for_code(bool whole, uint64_t time) {
  return has_space_ ? atlas_->account_for(sighting_, whole, time) : SampledSpace{};
}

}  // namespace kvmprof::guest
