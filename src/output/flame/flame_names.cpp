#include "flame/flame_names.h"

#include <algorithm>
#include <array>
#include <tuple>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>

#include "kvmprof/perfdata/format/perf_names.h"

namespace kvmprof::output {
namespace {

// What runtimes put before a path: "JS:*f /a.js", "py::f:/a.py", "f@/a.rb", "JIT$/a.php".
constexpr std::string_view kBeforePath = " :@$=,([<\"'`";
constexpr std::string_view kPathQuotes = "\"'`";

bool is_one_of(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }

bool is_windows_path(std::string_view text) {
  return text.starts_with("\\\\") || text.starts_with(".\\") || text.starts_with("..\\") ||
         (text.size() > 2 && absl::ascii_isalpha(text[0]) && text[1] == ':' &&
          is_one_of(text[2], "\\/"));
}

bool is_url(std::string_view text) {
  const auto scheme = std::ranges::find_if_not(text, absl::ascii_islower) - text.begin();
  return text.starts_with("file:/") || (scheme > 0 && text.substr(scheme).starts_with("://"));
}

// "lib/a.js:7" differs from Java's classes and Go's packages only by its ending.
bool is_relative_source(std::string_view text) {
  constexpr std::array kEndings = {".js", ".mjs", ".cjs", ".ts", ".py", ".rb", ".lua", ".php"};
  const std::string_view word = text.substr(0, text.find_first_of(kBeforePath));
  return word.find('/') != std::string_view::npos &&
         std::ranges::any_of(kEndings, [&](const char* ending) { return word.ends_with(ending); });
}

// A slash before a blank or a sign is an operator.
bool starts_path(std::string_view text) {
  if (text.starts_with('/')) return text.size() > 1 && !is_one_of(text[1], " =(),<>");
  return text.starts_with("./") || text.starts_with("../") || text.starts_with("~/") ||
         is_windows_path(text) || is_url(text);
}

bool starts_line_number(std::string_view text) {
  // Without a bound, a name of ":1:1:1..." would take quadratic time.
  constexpr size_t kLongestPosition = 32;
  if (text.size() < 2 || text[0] != ':' || !absl::ascii_isdigit(text[1])) return false;
  const size_t end = text.substr(0, kLongestPosition).find_first_not_of(":0123456789");
  return end == std::string_view::npos || is_one_of(text[end], " ,)]>");
}

// In "py::f:/a.py" and "py::file:/a.py", what looks like a drive or a scheme is the function.
bool has_path_at(std::string_view name, size_t at) {
  const std::string_view rest = name.substr(at);
  if (at == 0) return starts_path(rest);
  if (!is_one_of(name[at - 1], kBeforePath) || name.substr(0, at) == "py::") return false;
  return starts_path(rest) || is_relative_source(rest);
}

// A folder's name may have blanks and brackets, so a path goes on to its closing quote, its line
// number or the next path.
size_t length_of_path(std::string_view text, char before) {
  if (is_one_of(before, kPathQuotes)) return std::min(text.find(before, 1), text.size());
  size_t length = 1;
  for (; length < text.size(); ++length) {
    if (text[length - 1] != ':' && starts_line_number(text.substr(length))) break;
    if (text[length] == ' ' && starts_path(text.substr(length + 1))) break;
  }
  return length;
}

// Kernels are one file, since what is a module in one is built into another. So is generated code,
// whose files are called after processes.
std::string_view file_on_any_machine(const analysis::FlameLabel& label) {
  using perfdata::CpuMode;
  if (label.mode == CpuMode::Kernel || label.mode == CpuMode::GuestKernel) return "/";
  if (!label.dso) return {};
  const std::string_view dso = *label.dso;
  const bool is_generated = dso.starts_with(perfdata::kJitName) || dso.starts_with("jitted-");
  return is_generated ? std::string_view(perfdata::kJitName) : dso;
}

}  // namespace

bool is_code(const analysis::FlameLabel& label) {
  using Kind = analysis::FlameLabel::Kind;
  return label.kind == Kind::Function || label.kind == Kind::Inlined || label.kind == Kind::Unnamed;
}

std::string without_folders(std::string_view name) {
  // V8 calls the code of a regular expression by its source.
  if (name.find_first_of("/\\") == std::string_view::npos || name.starts_with("RegExp"))
    return std::string(name);
  std::string kept;
  for (size_t at = 0; at < name.size();) {
    if (!has_path_at(name, at)) {
      kept += name[at++];
      continue;
    }
    const std::string_view path =
        name.substr(at, length_of_path(name.substr(at), at == 0 ? ' ' : name[at - 1]));
    kept += path.substr(path.find_last_of(is_windows_path(path) ? "/\\" : "/") + 1);
    at += path.size();
  }
  return kept;
}

std::string shared_caption(const analysis::FlameLabel& label) {
  if (!is_code(label)) return label.caption();
  const std::string name = without_folders(label.name);
  analysis::FlameLabel shared = label;
  shared.name = name;
  return shared.caption();
}

std::vector<uint32_t> find_peers(const analysis::FlameTree& tree) {
  using Key = std::tuple<analysis::FlameLabel::Kind, std::string_view, std::string_view, bool>;
  absl::flat_hash_map<Key, uint32_t> firsts;
  std::vector<uint32_t> peers(tree.labels.size());
  for (uint32_t id = 0; id < peers.size(); ++id) {
    const analysis::FlameLabel& label = tree.labels[id];
    const Key key(label.kind, label.name, file_on_any_machine(label), label.waits);
    peers[id] = firsts.try_emplace(key, id).first->second;
  }
  return peers;
}

}  // namespace kvmprof::output
