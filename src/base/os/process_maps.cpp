#include "kvmprof/base/os/process_maps.h"

#include <algorithm>
#include <optional>

#include <absl/strings/str_replace.h>

#include "kvmprof/base/text.h"

namespace kvmprof::inline base {
namespace {

// "7f00-7f80 r-xp 00001000 fe:01 1234    /usr/lib/libc.so.6"
std::optional<ProcessMapping> parse_line(std::string_view line) {
  const auto start = parse_hex(take_until(line, '-'));
  const auto end = parse_hex(take_until(line, ' '));
  const std::string_view permissions = take_until(line, ' ');
  const auto offset = parse_hex(take_until(line, ' '));
  const auto major = parse_integer<uint32_t>(take_until(line, ':'), 16);
  const auto minor = parse_integer<uint32_t>(take_until(line, ' '), 16);
  const auto inode = parse_integer(take_until(line, ' '));
  if (!start || !end || permissions.size() != 4 || !offset || !major || !minor || !inode) {
    return std::nullopt;
  }
  line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
  // The kernel escapes a newline in a path, and nothing else.
  return ProcessMapping{.range = {*start, *end},
                        .readable = permissions[0] == 'r',
                        .writable = permissions[1] == 'w',
                        .executable = permissions[2] == 'x',
                        .shared = permissions[3] == 's',
                        .offset = *offset,
                        .device_major = *major,
                        .device_minor = *minor,
                        .inode = *inode,
                        .path = absl::StrReplaceAll(std::string(line), {{"\\012", "\n"}})};
}

}  // namespace

std::vector<ProcessMapping> parse_process_maps(std::string_view text) {
  std::vector<ProcessMapping> mappings;
  while (!text.empty()) {
    if (auto mapping = parse_line(take_until(text, '\n'))) mappings.push_back(std::move(*mapping));
  }
  return mappings;
}

}  // namespace kvmprof::inline base
