#include "history/series_budget.h"

#include "kvmprof/base/text.h"

#include "sample_clock.h"

namespace kvmprof::serve {

bool SeriesBudget::admits(const std::string& series, uint64_t samples, uint64_t now) {
  if (last_sweep_ < earlier_by(now, std::chrono::minutes(1))) {
    last_sweep_ = now;
    absl::erase_if(last_used_,
                   [&](const auto& entry) { return entry.second < earlier_by(now, kMemory); });
  }
  const size_t room = samples >= kSamplesOfBusySeries ? limit_ : limit_ / 2;
  if (last_used_.size() >= room && !last_used_.contains(series)) return false;
  last_used_[series] = now;
  return true;
}

std::string label_value(std::string_view text) {
  constexpr size_t kLongest = 128;
  std::string value = printable(text);
  if (value.size() <= kLongest) return value;
  size_t end = kLongest;
  while ((static_cast<unsigned char>(value[end]) & 0xc0) == 0x80) --end;  // inside a character
  value.resize(end);
  return value;
}

}  // namespace kvmprof::serve
