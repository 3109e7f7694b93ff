#include "machines/guest_code_levels.h"

#include <algorithm>

#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::resolve {
namespace {

int vote_of(const perfdata::Sample& sample) {
  return sample.mode == perfdata::CpuMode::GuestKernel ? 1 : -1;
}

// An address without a name is a row of its own, and so counts as a function.
AddressRange function_around(uint64_t address, const Mapping& mapping) {
  const auto hit = mapping.dso->symbol_at(mapping.dso_offset_of(address));
  if (!hit) return range_of(address, 1);
  return range_of(address - hit->offset, hit->symbol->end() - hit->symbol->start());
}

}  // namespace

perfdata::CpuMode GuestCodeLevels::level_of(const perfdata::Sample& sample, const AddressSpace& vmm,
                                            std::span<const perfdata::Record> upcoming) {
  const Mapping* const mapping = vmm.find(sample.ip);
  if (mapping == nullptr) return sample.mode;
  if (!std::exchange(has_counted_, true)) {
    votes_[{sample.pid, sample.ip}] = vote_of(sample);
    count_votes(upcoming);
  }
  const AddressRange function = function_around(sample.ip, *mapping);
  const auto [level, is_new] = levels_.try_emplace({sample.pid, function.start}, sample.mode);
  if (!is_new) return level->second;
  int balance = 0;
  for (auto vote = votes_.lower_bound(level->first);
       vote != votes_.end() && vote->first < Place(sample.pid, function.end); ++vote) {
    balance += vote->second;
  }
  if (balance > 0) level->second = perfdata::CpuMode::GuestKernel;
  if (balance < 0) level->second = perfdata::CpuMode::GuestUser;
  return level->second;
}

void GuestCodeLevels::forget(int32_t vmm_pid) {
  votes_.erase(votes_.lower_bound({vmm_pid, 0}), votes_.upper_bound({vmm_pid, UINT64_MAX}));
  levels_.erase(levels_.lower_bound({vmm_pid, 0}), levels_.upper_bound({vmm_pid, UINT64_MAX}));
}

void GuestCodeLevels::count_votes(std::span<const perfdata::Record> upcoming) {
  constexpr size_t kVotesWanted = 20'000;
  const perfdata::Metadata& metadata = source_.metadata();
  size_t count = 0;
  const auto take = [&](const perfdata::Record& record) {
    perfdata::Sample sample;
    if (record.type == perfdata::RecordType::Sample &&
        perfdata::decode_sample(record, metadata.events[record.event].attr, metadata.order,
                                sample) &&
        perfdata::is_guest(sample.mode)) {
      votes_[{sample.pid, sample.ip}] += vote_of(sample);
      ++count;
    }
    return count < kVotesWanted;
  };
  if (std::ranges::all_of(upcoming, take)) source_.look_ahead(take);
}

}  // namespace kvmprof::resolve
