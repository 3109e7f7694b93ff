#include "files/jit_map_reader.h"

#include <linux/magic.h>

#include <fmt/core.h>

#include "files/page_cache.h"
#include "memory/recent_pages.h"

namespace kvmprof::guest {
namespace {

// Walks the guest's cache of names. A file that a process writes to is always in there.
class DentryWalk {
 public:
  DentryWalk(const LinuxKernel& kernel, const ProgramLayout& layout, const NameLookupLayout& names)
      : kernel_(kernel),
        layout_(layout),
        names_(names),
        memory_(*kernel.memory, kMaxReads),
        reader_(memory_, kernel) {}

  struct File {
    GuestVirtual inode;
    uint64_t size = 0;
  };

  std::optional<File> find_jit_map(const GuestMm& mm) {
    const MappedFileLayout& files = layout_.files;
    const GuestVirtual root = reader_.pointer(mm.task, names_.task.folders) + names_.root.offset;
    mount_ = reader_.pointer(root, files.path.mount) - files.mount.inner.offset;
    dentry_ = reader_.pointer(root, files.path.dentry);
    const std::string name = fmt::format("perf-{}.map", own_pid(mm.task));
    if (!descend("tmp") || !descend(name)) return std::nullopt;
    GuestVirtual inode = reader_.pointer(dentry_, files.dentry.inode);
    const GuestVirtual system = reader_.pointer(dentry_, files.dentry.file_system);
    if (reader_.value(system, files.file_system_magic) == OVERLAYFS_SUPER_MAGIC) {
      // The pages belong to the upper layer's file, whose dentry follows the inode in ovl_inode.
      const GuestVirtual upper(reader_.word(inode + names_.inode_size, {}, 0));
      if (!is_called(upper, name)) return std::nullopt;
      inode = reader_.pointer(upper, files.dentry.inode);
    }
    const File file{inode, reader_.value(inode, files.inode.size)};
    return reader_.take_ok() ? std::optional(file) : std::nullopt;
  }

  bool is_still_its_task(const GuestMm& mm) const {
    StructReader reader(*kernel_.memory, kernel_);
    return reader.value(reader.pointer(mm.task, names_.task.mm), layout_.vmas.mm.id) == mm.id;
  }

 private:
  static constexpr size_t kMaxReads = 4096;
  static constexpr int kMaxStackedMounts = 8;

  int32_t own_pid(GuestVirtual task) {
    constexpr uint64_t kMaxLevel = 32;
    const GuestVirtual pid =
        reader_.pointer(reader_.pointer(task, names_.task.leader), names_.task.pid);
    const uint64_t level = std::min(reader_.value(pid, names_.pid.level), kMaxLevel);
    return reader_.integer(pid + names_.pid.numbers.offset + (level * names_.pid.number_size),
                           names_.pid.number);
  }

  bool is_called(GuestVirtual dentry, std::string_view name) {
    const auto& fields = layout_.files.dentry;
    return reader_.value(dentry, fields.name_size) == name.size() &&
           reader_.value(dentry, fields.hashed) != 0 && reader_.value(dentry, fields.inode) != 0 &&
           reader_.text(reader_.pointer(dentry, fields.name), name.size()) == name;
  }

  bool descend(std::string_view name) {
    dentry_ = reader_.find_in_list(dentry_ + names_.dentry.children.offset, names_.dentry.sibling,
                                   [&](GuestVirtual child) { return is_called(child, name); });
    for (int count = 0; count < kMaxStackedMounts && dentry_.value != 0; ++count) {
      const GuestVirtual cover = reader_.find_in_list(
          mount_ + names_.mount.children.offset, names_.mount.sibling, [&](GuestVirtual child) {
            return reader_.pointer(child, layout_.files.mount.mountpoint) == dentry_;
          });
      if (cover.value == 0) return true;
      mount_ = cover;
      dentry_ = reader_.pointer(cover, layout_.files.mount.root);
    }
    return false;
  }

  const LinuxKernel& kernel_;
  const ProgramLayout& layout_;
  const NameLookupLayout& names_;
  RecentPages memory_;
  StructReader reader_;
  GuestVirtual mount_, dentry_;
};

}  // namespace

JitMapReader::News JitMapReader::read(const LinuxKernel& kernel, const ProgramLayout& layout,
                                      const GuestMm& mm) {
  constexpr size_t kRemembered = 64;
  if (!layout.names) return {};
  DentryWalk walk(kernel, layout, *layout.names);
  const auto file = walk.find_jit_map(mm);
  if (!walk.is_still_its_task(mm)) return {};
  if (!file || file->size > kMaxSize) {
    const bool had_names = std::exchange(*this, {}).has_given_names();
    return {.is_lost = had_names || file.has_value()};
  }

  News news;
  uint64_t start = position_ - last_bytes_.size();
  FilePart part = file->inode == inode_
                      ? read_cached_file(kernel, layout.files, inode_, {start, file->size})
                      : FilePart();
  size_t known = last_bytes_.size();
  if (file->inode != inode_ || !as_text(part.bytes).starts_with(last_bytes_)) {
    news.replaces = has_given_names();
    inode_ = file->inode;
    start = known = 0;
    part = read_cached_file(kernel, layout.files, inode_, {0, file->size});
  }
  news.missing_size = part.missing_size();
  std::string_view text = as_text(part.bytes);
  text = text.substr(0, text.rfind('\n') + 1);
  position_ = start + text.size();
  last_bytes_ = text.substr(text.size() - std::min(text.size(), kRemembered));
  text.remove_prefix(std::min(known, text.size()));
  // A line in a hole may have given an earlier line's addresses to other code.
  if (const size_t hole = text.rfind('\0'); hole != std::string_view::npos) {
    news.replaces = true;
    text.remove_prefix(text.find('\n', hole) + 1);
  }
  news.lines = text;
  return news;
}

}  // namespace kvmprof::guest
