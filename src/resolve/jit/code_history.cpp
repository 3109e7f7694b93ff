#include "jit/code_history.h"

#include <algorithm>

namespace kvmprof::resolve {

bool CodeHistory::add(perfdata::JitNames::Entry entry) {
  constexpr int64_t kWorkPerEntry = 32;
  if (work_left_ < 0) return false;
  if (entry.end <= entry.start) return true;
  work_left_ += kWorkPerEntry;
  Tenancy tenancy{entry.earliest, entry.latest};
  if (!entry.name.empty()) {
    tenancy.piece =
        std::make_shared<Piece>(Piece{{entry.start, entry.end}, std::move(entry.name), {}});
  }
  split_at(entry.start);
  split_at(entry.end);
  auto segment = segments_.upper_bound(entry.start);
  for (uint64_t address = entry.start; address < entry.end; address = (segment++)->first) {
    if (segment == segments_.end() || segment->second.start > address) {
      const uint64_t next = segment == segments_.end() ? UINT64_MAX : segment->second.start;
      segment = segments_.emplace_hint(segment, std::min(next, entry.end), Segment{address, {}});
    }
    move_in(segment->second, tenancy);
    --work_left_;
  }
  if (work_left_ < 0) segments_.clear();
  return work_left_ >= 0;
}

void CodeHistory::split_at(uint64_t address) {
  const auto segment = segments_.upper_bound(address);
  if (segment == segments_.end() || segment->second.start >= address) return;
  work_left_ -= std::ssize(segment->second.tenancies);
  segments_.emplace_hint(segment, address, segment->second);
  segment->second.start = address;
}

void CodeHistory::move_in(Segment& segment, Tenancy tenancy) const {
  std::vector<Tenancy>& tenancies = segment.tenancies;
  if (tenancy.latest == 0) tenancies.clear();  // no sample can be from before it
  if (tenancies.empty()) {
    if (!is_dated_) tenancy.earliest = 0;
  } else {
    const Tenancy& last = tenancies.back();
    if (last.piece && tenancy.piece && last.piece->range == tenancy.piece->range &&
        last.piece->name == tenancy.piece->name) {
      return;
    }
    tenancy.earliest = std::max(tenancy.earliest, last.earliest);
  }
  tenancies.push_back(std::move(tenancy));
}

CodeHistory::Answer CodeHistory::find(uint64_t address, uint64_t time) const {
  const auto segment = segments_.upper_bound(address);
  if (segment == segments_.end() || segment->second.start > address) return {};
  const std::vector<Tenancy>& tenancies = segment->second.tenancies;
  const auto next = std::ranges::upper_bound(tenancies, time, {}, &Tenancy::earliest);
  const uint64_t until = next == tenancies.end() ? UINT64_MAX : next->earliest;
  if (next == tenancies.begin()) return {true, nullptr, until};
  const auto current = next - 1;
  if (current != tenancies.begin() && time < current->latest)
    return {true, nullptr, std::min(until, current->latest)};
  return {true, current->piece.get(), until};
}

void CodeHistory::add_sole_names(symbols::SymbolTableBuilder& builder) const {
  for (const auto& [end, segment] : segments_) {
    const std::shared_ptr<Piece>& piece = segment.tenancies.front().piece;
    if (segment.tenancies.size() > 1 || !piece) continue;
    builder.keep_alive(piece);
    builder.add(segment.start, end - segment.start, piece->name, symbols::Binding::Global);
  }
}

void CodeHistory::forget_before(uint64_t time) {
  for (auto& [end, segment] : segments_) {
    std::vector<Tenancy>& tenancies = segment.tenancies;
    const auto next = std::ranges::upper_bound(tenancies, time, {}, &Tenancy::earliest);
    if (next - tenancies.begin() <= 2) continue;
    // A nameless one stands for those that go, since a child may still ask for their time.
    tenancies.erase(tenancies.begin() + 1, next - 1);
    tenancies.front() = {};
  }
}

}  // namespace kvmprof::resolve
