#include "kvmprof/base/os/process_status.h"

#include <fmt/core.h>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

namespace kvmprof::inline base {

ProcessStatus::ProcessStatus(int tid, std::string_view proc)
    : text_(try_read_file(fmt::format("{}/{}/status", proc, tid)).value_or("")) {}

bool ProcessStatus::has_mm() const { return !field_of(text_, "VmSize").empty(); }

std::optional<uint32_t> ProcessStatus::number(std::string_view key) const {
  std::string_view numbers = field_of(text_, key);
  return parse_integer<uint32_t>(take_word(numbers));
}

std::optional<uint32_t> ProcessStatus::last_number(std::string_view key) const {
  const std::string_view numbers = field_of(text_, key);
  return parse_integer<uint32_t>(numbers.substr(numbers.find_last_of(" \t") + 1));
}

bool ProcessStatus::lists(std::string_view key, int signal) const {
  return (parse_hex(field_of(text_, key)).value_or(0) >> (signal - 1) & 1) != 0;
}

std::vector<int> threads_of(int pid) {
  return list_numbered_entries(fmt::format("/proc/{}/task", pid));
}

}  // namespace kvmprof::inline base
