#include "kvmprof/ksyms/parse/kernel_facts.h"

#include <algorithm>
#include <array>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

#include "parse/kallsyms_line.h"
#include "parse/kernel_symbols.h"

namespace kvmprof::ksyms {
namespace {

// "netfs 57344 2 9p,fscache, Live 0xffffffffc0287000 (E)". The state is the anchor, since a prompt
// may stand ahead of the name.
std::optional<KernelModule> parse_module_line(std::string_view line) {
  std::array<std::string_view, 4> before;
  for (std::string_view word = take_word(line); !word.empty(); word = take_word(line)) {
    if (word == "Live" || word == "Loading" || word == "Unloading") {
      const auto size = parse_integer(before[1]);
      const auto address = parse_hex(take_word(line));
      if (before[0].empty() || !size || !address) return std::nullopt;
      KernelModule module;
      module.name = before[0];
      module.range = range_of(*address, *size);
      return module;
    }
    std::shift_left(before.begin(), before.end(), 1);
    before.back() = word;
  }
  return std::nullopt;
}

BuildId build_id_in_notes(const std::string& root, const std::string& path) {
  const UniqueFd fd = root.empty() ? open_regular_file(path) : open_regular_file_in(root, path);
  if (!fd) return {};
  const std::string notes = try_read_file(path_of_fd(fd.get())).value_or("");
  return BuildId::from_notes(ByteReader(as_bytes(notes)));
}

}  // namespace

std::vector<KernelModule> parse_modules(std::string_view text) {
  std::vector<KernelModule> modules;
  while (!text.empty() && modules.size() < kMaxModules) {
    if (auto module = parse_module_line(take_until(text, '\n'))) {
      modules.push_back(std::move(*module));
    }
  }
  std::ranges::stable_sort(modules, {}, [](const KernelModule& m) { return m.range.start; });
  return modules;
}

std::optional<uint64_t> find_kallsyms_address(std::string_view kallsyms, std::string_view name) {
  const std::string field = " " + std::string(name);
  for (size_t hit = kallsyms.find(field); hit != std::string_view::npos;
       hit = kallsyms.find(field)) {
    kallsyms.remove_prefix(kallsyms.rfind('\n', hit) + 1);
    const auto line = take_kallsyms_line(kallsyms);
    if (line && line->name == name && line->module.empty()) return line->address;
  }
  return std::nullopt;
}

std::string move_kallsyms(std::string_view kallsyms, uint64_t shift, std::string_view module) {
  TextBuffer text;
  while (std::optional<KallsymsLine> line = take_kallsyms_line(kallsyms)) {
    line->address += shift;
    line->module = module;
    append_kallsyms_line(*line, text);
  }
  return std::string(text.text());
}

BuildId kernel_build_id(const std::string& root) {
  return build_id_in_notes(root, "/sys/kernel/notes");
}

BuildId module_build_id(const std::string& module, const std::string& root) {
  return build_id_in_notes(root, "/sys/module/" + module + "/notes/.note.gnu.build-id");
}

}  // namespace kvmprof::ksyms
