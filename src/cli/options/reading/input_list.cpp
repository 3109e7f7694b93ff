#include "options/reading/input_list.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <set>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/reopen.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/archive/bundle.h"
#include "kvmprof/perfdata/read/glance.h"

#include "messages.h"

namespace kvmprof::cli {
namespace {

enum class FolderItem : uint8_t { Recording, Unfinished, Bundle, Draft, Older, Unreadable, Other };

FolderItem classify_file(const std::string& path) {
  const UniqueFd file = open_regular_file(path);
  if (!file) return errno == EACCES ? FolderItem::Unreadable : FolderItem::Other;
  const perfdata::Glance glance = perfdata::glance_at(file.get());
  const bool is_recording = glance != perfdata::Glance::NoRecording;
  if (!is_recording && !output::is_bundle(file.get())) return FolderItem::Other;
  if (!is_recording) return FolderItem::Bundle;
  return glance == perfdata::Glance::Unfinished ? FolderItem::Unfinished : FolderItem::Recording;
}

// `record -o DIR/data --switch-output` makes a file called data too, but with whole recordings
// beside it, and not bare streams or a copy of the kernel.
bool is_one_recording(const std::string& folder) {
  if (!path_exists(folder + "/data") || is_directory(folder + "/data")) return false;
  const auto is_whole = [&](const std::string& name) {
    return name != "data" && classify_file(folder + "/" + name) <= FolderItem::Unfinished;
  };
  return path_exists(folder + "/kcore_dir") ||
         (path_exists(folder + "/data.0") && !is_whole("data.0")) ||
         std::ranges::none_of(list_directory(folder), is_whole);
}

FolderItem classify_item(const std::string& path) {
  if (base_name(path).starts_with(".kvmprof-draft")) return FolderItem::Draft;
  const bool is_folder = is_directory(path);
  if (is_folder && !is_one_recording(path)) return FolderItem::Other;
  const FolderItem item = classify_file(is_folder ? path + "/data" : path);
  if (item > FolderItem::Bundle) return item;
  if (path.ends_with(".old")) return FolderItem::Older;
  return is_folder ? FolderItem::Recording : item;
}

// Why a folder's item is not read, or nothing.
std::string_view reason_to_pass_over(const std::string& path, FolderItem item) {
  std::string_view packed = path;
  if (item == FolderItem::Bundle && consume_suffix(packed, ".tar.zst") &&
      path_exists(std::string(packed))) {
    return "a bundle of a recording beside it";
  }
  if (item == FolderItem::Draft) return "a draft";
  if (item == FolderItem::Older) return "from an earlier run, and read only when named";
  if (item == FolderItem::Unreadable) return "no permission to read";
  return item == FolderItem::Other ? "no recording" : "";
}

// "a, b, c and 7 more"
std::string some_names(const std::vector<std::string>& names) {
  constexpr size_t kMostNames = 3;
  const size_t shown = std::min(names.size(), kMostNames);
  const std::string list = printable(join(std::span(names).first(shown), ", "));
  return shown == names.size() ? list : fmt::format("{} and {} more", list, names.size() - shown);
}

}  // namespace

InputList::InputList(const std::string& input, const Arguments& operands, Messages& messages) {
  Arguments named = operands;
  if (!input.empty()) named.insert(named.begin(), input);
  for (const std::string& path : named) {
    if (path != "-" && is_directory(path) && !is_one_recording(path)) {
      add_folder(path, messages);
    } else {
      entries_.push_back({.path = path});
    }
  }
  if (entries_.size() > 1) drop_repeats(messages);
}

void InputList::add_folder(const std::string& folder, Messages& messages) {
  if (access(folder.c_str(), R_OK | X_OK) != 0) fail_errno("cannot read {}", printable(folder));
  const size_t first = entries_.size();
  std::map<std::string_view, std::vector<std::string>> passed_over;
  for (const std::string& name : list_directory(folder)) {
    const std::string path = fmt::format("{}{}{}", folder, folder.ends_with('/') ? "" : "/", name);
    const FolderItem item = classify_item(path);
    if (const std::string_view reason = reason_to_pass_over(path, item); !reason.empty()) {
      passed_over[reason].push_back(name);
    } else {
      entries_.push_back(
          {path, item == FolderItem::Unfinished ? open_regular_file(path) : UniqueFd()});
    }
  }
  std::vector<std::string> parts;
  parts.reserve(passed_over.size());
  for (const auto& [reason, names] : passed_over)
    parts.push_back(fmt::format("{} ({})", some_names(names), reason));
  if (entries_.size() == first) {
    fail("{} is a folder, but no recording, and {}; name a file that 'record' wrote, or its folder",
         printable(folder), parts.empty() ? "it is empty" : "it has only " + join(parts, "; "));
  }
  if (!parts.empty()) messages.note("{}: passed over {}", printable(folder), join(parts, "; "));
  // The file in progress has the first name of its series, and the last samples.
  std::ranges::stable_partition(std::span(entries_).subspan(first),
                                [](const Entry& entry) { return !entry.unfinished; });
}

void InputList::drop_repeats(Messages& messages) {
  std::set<std::pair<dev_t, ino_t>> seen;
  std::vector<std::string> repeats;
  std::vector<Entry> distinct;
  for (Entry& entry : entries_) {
    const std::string file = is_directory(entry.path) ? entry.path + "/data" : entry.path;
    const int fd = entry.path == "-" ? STDIN_FILENO : entry.unfinished.get();
    struct stat status{};
    if ((fd >= 0 ? fstat(fd, &status) : stat(file.c_str(), &status)) != 0)
      fail_errno("cannot open {}", printable(entry.path));
    if (seen.emplace(status.st_dev, status.st_ino).second) {
      distinct.push_back(std::move(entry));
    } else {
      repeats.push_back(entry.path);
    }
  }
  entries_ = std::move(distinct);
  if (!repeats.empty())
    messages.note("{}: the same file as one before it, so it counts once", some_names(repeats));
}

std::string InputList::operator[](size_t index) const {
  const Entry& entry = entries_[index];
  if (!entry.unfinished) return entry.path;
  const UniqueFd named = open_regular_file(entry.path);
  if (named && is_same_file(named.get(), entry.unfinished.get())) return entry.path;
  const std::string way = path_of_fd(entry.unfinished.get());
  const std::string renamed = read_link(way);
  return path_exists(renamed) ? renamed : way;
}

}  // namespace kvmprof::cli
