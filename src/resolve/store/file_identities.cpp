#include "store/file_identities.h"

#include <sys/utsname.h>

#include <algorithm>

#include "kvmprof/perfdata/format/inode.h"
#include "kvmprof/symbols/elf/elf_file.h"

namespace kvmprof::resolve {
namespace {

bool is_this_host(const std::string& name) {
  utsname names{};
  return uname(&names) == 0 && name == names.nodename;
}

// Maps that were synthesized from /proc have no generation.
bool may_be_the_same(const perfdata::Inode& a, const perfdata::Inode& b) {
  return a.major == b.major && a.minor == b.minor && a.number == b.number &&
         (a.generation == b.generation || a.generation == 0 || b.generation == 0);
}

bool are_all_equal(const std::vector<BuildId>& ids) {
  return std::ranges::adjacent_find(ids, std::not_equal_to()) == ids.end();
}

}  // namespace

void FileIdentities::Path::add_inode(const perfdata::Inode& inode) {
  if (inode.number == 0) return;
  if (first_inode.number != 0 && !may_be_the_same(first_inode, inode)) {
    several_inodes = true;
  } else if (first_inode.generation == 0) {
    first_inode = inode;
  }
}

FileIdentities::FileIdentities(perfdata::RecordSource& source, const symbols::SearchPaths& paths)
    : search_paths_(paths),
      recorded_here_(paths.symfs.empty() && !paths.bundle &&
                     is_this_host(source.metadata().hostname)) {
  const perfdata::Metadata& metadata = source.metadata();
  // Our own table repeats the extensions, so it says nothing of a file that they leave out.
  // The first release wrote no traits.
  if (metadata.traits || metadata.version.starts_with("kvmprof")) return;
  for (const perfdata::BuildIdEntry& entry : metadata.build_ids) {
    if (entry.machine == perfdata::kHostMachine && !perfdata::is_kernel(entry.mode)) {
      paths_[entry.path].listed.push_back(entry.build_id);
    }
  }
  if (!paths_.empty()) look_for_several_inodes(source);
}

// perf lists a path once for each inode that samples fell in, which is worth a long look.
void FileIdentities::look_for_several_inodes(perfdata::RecordSource& source) {
  constexpr size_t kShortLook = size_t{4} << 20;
  const bool repeats =
      std::ranges::any_of(paths_, [](const auto& path) { return path.second.listed.size() > 1; });
  const perfdata::Metadata& metadata = source.metadata();
  size_t seen = 0;
  source.look_ahead([&](const perfdata::Record& record) {
    if (record.type == perfdata::RecordType::Mmap2) {
      const auto sideband =
          perfdata::decode_sideband(record, metadata.events[record.event].attr, metadata.order);
      const auto* const map =
          sideband ? std::get_if<perfdata::MmapRecord>(&sideband->what) : nullptr;
      const auto path = map && map->executable ? paths_.find(map->path) : paths_.end();
      if (path != paths_.end()) path->second.add_inode(map->inode);
    }
    seen += record.body.size();
    return repeats || seen < kShortLook;
  });
}

void FileIdentities::learn(const perfdata::FileIdentity& identity) {
  Path& path = paths_[identity.path];
  path.learned[identity.inode] = identity.build_id;
  path.add_inode(identity.inode);
}

FileIdentities::Verdict FileIdentities::identify(const std::string& path,
                                                 const perfdata::Inode& inode, bool executable) {
  Path& known = paths_[path];
  if (executable) known.add_inode(inode);
  const auto learned = known.learned.find(inode);
  if (learned != known.learned.end()) return {.build_id = learned->second};
  if (!known.listed.empty() && !known.several_inodes && are_all_equal(known.listed)) {
    return {.build_id = known.listed.front()};
  }
  const auto [verdict, is_new] = from_disk_.try_emplace({path, inode});
  if (is_new) verdict->second = ask_the_disk(path, inode, known);
  return verdict->second;
}

FileIdentities::Verdict FileIdentities::ask_the_disk(const std::string& path,
                                                     const perfdata::Inode& inode,
                                                     const Path& known) const {
  UniqueFd fd = recorded_here_ && inode.number != 0 ? search_paths_.open(path) : UniqueFd();
  if (fd && !perfdata::has_inode_number(fd.get(), inode)) return {.doubt = Doubt::Replaced};
  if (known.listed.empty()) return {};
  // The map's own file is still there, and says which entry is about it.
  const auto elf =
      fd && perfdata::has_inode(fd.get(), inode) ? symbols::ElfFile::open(std::move(fd)) : nullptr;
  if (elf && std::ranges::count(known.listed, elf->build_id()) > 0) {
    return {.build_id = elf->build_id()};
  }
  return {.doubt = Doubt::Ambiguous};
}

}  // namespace kvmprof::resolve
