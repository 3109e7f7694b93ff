#include "host/cgroup_synthesizer.h"

#include <sys/stat.h>

#include <filesystem>

#include "kvmprof/base/text.h"
#include "kvmprof/events/open/targets.h"

#include "destinations/rotation_preamble.h"

namespace kvmprof::record {

CgroupTree::CgroupTree() : root_(events::cgroup_root()) {}

uint64_t CgroupTree::id_at(const std::string& path) const {
  struct stat status{};
  return stat((root_ + path).c_str(), &status) == 0 ? status.st_ino : 0;
}

// Each line is "NUMBER:CONTROLLERS:PATH". The unified hierarchy comes last, without controllers.
std::optional<HostCgroup> CgroupTree::of_thread(int32_t tid) const {
  const std::string text = try_read_file(fmt::format("/proc/{}/cgroup", tid)).value_or("");
  for (std::string_view line : split(text, '\n')) {
    take_until(line, ':');
    const std::string_view controllers = take_until(line, ':');
    if (!controllers.empty() && controllers.find("perf_event") == std::string_view::npos) continue;
    const std::string path(line);
    if (const uint64_t id = id_at(path); id != 0) return HostCgroup{id, path};
    break;
  }
  return std::nullopt;
}

// Cgroups come and go meanwhile, so a folder that cannot be read ends nothing but its own listing.
std::vector<HostCgroup> CgroupTree::list() const {
  std::vector<HostCgroup> found{{id_at("/"), "/"}};
  for (size_t next = 0; next < found.size(); ++next) {
    const std::string parent = next == 0 ? "/" : found[next].path + "/";
    std::error_code error;
    for (std::filesystem::directory_iterator entry(root_ + parent, error), end;
         !error && entry != end; entry.increment(error)) {
      if (std::error_code none; !entry->is_directory(none)) continue;
      std::string path = parent + entry->path().filename().string();
      if (const uint64_t id = id_at(path); id != 0) found.push_back({id, std::move(path)});
    }
  }
  return found;
}

void CgroupSynthesizer::synthesize(const HostCgroup& cgroup) {
  if (told_.insert(cgroup.id).second) sink_.write(perfdata::CgroupRecord{cgroup.id, cgroup.path});
}

void CgroupSynthesizer::synthesize_all() {
  for (const HostCgroup& cgroup : tree_.list()) synthesize(cgroup);
}

bool CgroupSynthesizer::on_sample(size_t /*event*/, const perfdata::Sample& sample) {
  if (sample.cgroup == 0 || told_.contains(sample.cgroup)) return true;
  if (const auto own = tree_.of_thread(sample.tid); own && own->id == sample.cgroup) {
    synthesize(*own);
  } else if (std::exchange(may_list_, false)) {  // the thread has ended or moved on
    synthesize_all();
    told_.insert(sample.cgroup);
  }
  return true;
}

void CgroupSynthesizer::forget_unused(RotationPreamble& preamble) {
  preamble.forget_cgroups(
      [&](uint64_t id, const std::string& path) { return tree_.id_at(path) != id; },
      [&](uint64_t id) { told_.erase(id); });
}

void synthesize_namespaces(int32_t pid, int32_t tid, uint64_t time, RecordSink& sink) {
  perfdata::NamespacesRecord spaces{.pid = pid, .tid = tid};
  bool knows_any = false;
  for (size_t index = 0; const std::string_view name : perfdata::NamespacesRecord::kNames) {
    // A kernel may be built without any kind of namespace.
    struct stat status{};
    knows_any |= stat(fmt::format("/proc/{}/task/{}/ns/{}", pid, tid, name).c_str(), &status) == 0;
    spaces.links[index++] = {status.st_dev, status.st_ino};
  }
  if (knows_any) sink.write(spaces, time);
}

}  // namespace kvmprof::record
