#include "tasks/task_layout.h"

namespace kvmprof::guest {
namespace {

std::optional<MappedFileLayout::PageCache> find_page_cache(const LinuxKernel& kernel,
                                                           const KernelTypes& types) {
  const auto variable = kernel.address_of("vmemmap_base");
  const auto vmemmap = variable ? kernel.read_word(*variable) : std::nullopt;
  const auto root = types.find_field("address_space", "i_pages.xa_head");
  const auto slots = types.find_field("xa_node", "slots");
  const uint32_t page_size = types.find_size("page").value_or(0);
  const auto uptodate_bit =
      static_cast<uint64_t>(types.find_enumerator("PG_uptodate").value_or(-1));
  const auto shift = types.find_field("xa_node", "shift");
  // A folio begins as the struct page of its first page, which is all that there is before
  // Linux 5.16.
  const std::string_view folio = types.find_size("folio") ? "folio" : "page";
  const auto flags = types.find_field(folio, "flags");
  const auto mapping = types.find_field(folio, "mapping");
  const auto index = types.find_field(folio, "index");
  if (!vmemmap || !root || !slots || !shift || !flags || !mapping || !index || page_size == 0 ||
      uptodate_bit >= 64)
    return std::nullopt;
  return {{.vmemmap = GuestVirtual(*vmemmap),
           .page_size = page_size,
           .uptodate = uint64_t{1} << uptodate_bit,
           .root = *root,
           .slots = *slots,
           .shift = *shift,
           .flags = *flags,
           .mapping = *mapping,
           .index = *index}};
}

}  // namespace

TaskLayout::TaskLayout(const KernelTypes& types)
    : tid(types.field("task_struct", "pid")),
      pid(types.field("task_struct", "tgid")),
      comm(types.field("task_struct", "comm")),
      flags(types.field("task_struct", "flags")),
      leader(types.field("task_struct", "group_leader")),
      mm(types.field("task_struct", "mm")),
      voluntary_switches(types.any_field("task_struct", {"nvcsw"})),
      forced_switches(types.any_field("task_struct", {"nivcsw"})),
      pgd(types.field("mm_struct", "pgd")) {}

VmaLayout::VmaLayout(const KernelTypes& types)
    : mm{.id = types.field("mm_struct", "context.ctx_id"),
         .code_pages = types.field("mm_struct", "exec_vm"),
         .vdso = types.any_field("mm_struct", {"context.vdso"}),
         .vdso_image = types.any_field("mm_struct", {"context.vdso_image"})},
      vdso{.data = types.any_field("vdso_image", {"data"}),
           .size = types.any_field("vdso_image", {"size"})},
      vma{.start = types.field("vm_area_struct", "vm_start"),
          .end = types.field("vm_area_struct", "vm_end"),
          .mm = types.field("vm_area_struct", "vm_mm"),
          .flags = types.field("vm_area_struct", "vm_flags"),
          .pgoff = types.field("vm_area_struct", "vm_pgoff"),
          .file = types.field("vm_area_struct", "vm_file")} {
  // VMAs are in a red-black tree before Linux 6.1 (524e00b36e8c).
  if (const auto root = types.find_field("mm_struct", "mm_rb.rb_node")) {
    mm.tree = *root;
    vma.node = types.field("vm_area_struct", "vm_rb");
    vma.left = types.field("vm_area_struct", "vm_rb.rb_left");
    vma.right = types.field("vm_area_struct", "vm_rb.rb_right");
    return;
  }
  mm.tree = types.field("mm_struct", "mm_mt.ma_root");
  plain_node = {types.field("maple_range_64", "pivot"), types.field("maple_range_64", "slot")};
  gap_node = {types.field("maple_arange_64", "pivot"), types.field("maple_arange_64", "slot")};
}

MappedFileLayout::MappedFileLayout(const LinuxKernel& kernel, const KernelTypes& types)
    : file{.inode = types.field("file", "f_inode"),
           .pages = types.field("file", "f_mapping"),
           .path = types.field("file", "f_path"),
           .overlay_path = types.any_field("backing_file", {"user_path"})},
      inode{.size = types.field("inode", "i_size"),
            .pages = types.any_field("inode", {"i_mapping"}),
            .file_system = types.any_field("inode", {"i_sb"}),
            .stamps = {types.any_field("inode", {"i_ino"}),
                       types.any_field("inode", {"i_generation"}),
                       types.any_field("inode",
                                       {"i_mtime.tv_sec", "__i_mtime.tv_sec", "i_mtime_sec"}),
                       types.any_field("inode",
                                       {"i_mtime.tv_nsec", "__i_mtime.tv_nsec", "i_mtime_nsec"})}},
      path{.mount = types.field("path", "mnt"), .dentry = types.field("path", "dentry")},
      dentry{.parent = types.field("dentry", "d_parent"),
             .name = types.field("dentry", "d_name.name"),
             .name_size = types.field("dentry", "d_name.len"),
             .hashed = types.field("dentry", "d_hash.pprev"),
             .inode = types.field("dentry", "d_inode"),
             .file_system = types.field("dentry", "d_sb")},
      mount{.inner = types.field("mount", "mnt"),
            .root = types.field("mount", "mnt.mnt_root"),
            .file_system = types.field("mount", "mnt.mnt_sb"),
            .parent = types.field("mount", "mnt_parent"),
            .mountpoint = types.field("mount", "mnt_mountpoint")},
      file_system_magic(types.field("super_block", "s_magic")),
      page_cache(find_page_cache(kernel, types)) {}

NameLookupLayout::NameLookupLayout(const KernelTypes& types)
    : task{.folders = types.field("task_struct", "fs"),
           .pid = types.field("task_struct", "thread_pid"),
           .leader = types.field("task_struct", "group_leader"),
           .mm = types.field("task_struct", "mm")},
      root(types.field("fs_struct", "root")),
      pid{.level = types.field("pid", "level"),
          .numbers = types.field("pid", "numbers"),
          .number = types.field("upid", "nr"),
          .number_size = types.size("upid")},
      // Linux 6.8 renamed these two.
      dentry{.children = types.any_field("dentry", {"d_children", "d_subdirs"}),
             .sibling = types.any_field("dentry", {"d_sib", "d_child"})},
      mount{.children = types.field("mount", "mnt_mounts"),
            .sibling = types.field("mount", "mnt_child")},
      first_alias(types.any_field("inode", {"i_dentry"})),
      alias(types.any_field("dentry", {"d_u.d_alias", "d_alias"})),
      inode_size(types.size("inode")) {}

}  // namespace kvmprof::guest
