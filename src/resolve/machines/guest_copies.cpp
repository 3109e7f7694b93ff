#include "machines/guest_copies.h"

namespace kvmprof::resolve {

Mapping GuestCopies::mapping_of(const perfdata::GuestMap& map, std::vector<std::string> roots) {
  // Each Dso decodes the excerpt anew, and a file can have any number of paths.
  constexpr size_t kMaxUsers = 8;
  if (map.file == 0) return catalog_.guest_mapping(map, std::move(roots), nullptr);
  Copy& copy = copies_[map.file];
  bool may_use = std::ranges::any_of(copy.users, [&](const Copy::User& user) {
    return std::tie(user.map.path, user.map.outer_path, user.map.build_id, user.map.file_size,
                    user.roots) ==
           std::tie(map.path, map.outer_path, map.build_id, map.file_size, roots);
  });
  if (!may_use && copy.users.size() < kMaxUsers) {
    copy.users.push_back({map, roots});
    may_use = true;
  }
  return catalog_.guest_mapping(map, std::move(roots), may_use ? copy.file : nullptr);
}

GuestCopies::Successors GuestCopies::add(const perfdata::GuestFileExcerpt& excerpt) {
  Copy& copy = copies_[excerpt.file];
  Successors successors;
  if (copy.file->has_excerpt()) return successors;
  if (copy.file->was_asked_for()) {
    const auto empty = std::exchange(copy.file, std::make_shared<symbols::CopiedFile>());
    for (const auto& [map, roots] : copy.users) {
      const Dso* const earlier = catalog_.guest_mapping(map, roots, empty).dso;
      successors[earlier] = catalog_.guest_mapping(map, roots, copy.file).dso;
    }
  }
  copy.file->set_excerpt(as_bytes(excerpt.image));
  return successors;
}

void GuestCopies::add(const perfdata::GuestFileCode& pages) {
  copies_[pages.file].file->add_code(FileOffset(pages.offset), as_bytes(pages.code));
}

void GuestCopies::forget_unused() {
  std::erase_if(copies_, [](const auto& entry) {
    return entry.second.file.use_count() == 1 && !entry.second.file->has_excerpt();
  });
}

}  // namespace kvmprof::resolve
