// A 64-bit kernel with tasks, address spaces and files, laid out as Linux lays them out.
#pragma once

#include <elf.h>

#include "kvmprof/base/text.h"
#include "kvmprof/guest/x86/mmu/vcpu_state.h"

#include "modular_kernel.h"

namespace kvmprof::guest {

class TaskKernel {
 public:
  static constexpr uint64_t kText = 0xffff'ffff'8100'0000;
  static constexpr uint64_t kPerCpu = 0xffff'8880'0100'0000;
  static constexpr uint64_t kVmemmap = 0xffff'ea00'0000'0000;
  static constexpr uint64_t kGdt = 0xffff'fe00'0000'1000;
  static constexpr uint64_t kIdt = 0xffff'fe00'0000'0000;

  struct Vma {
    AddressRange range;
    GuestVirtual file;
    uint64_t first_page = 0;
    bool is_code = true;
  };

  // With a maple tree it also has pcpu_hot, as Linux 6.12 does.
  explicit TaskKernel(bool has_maple_tree) : has_maple_tree_(has_maple_tree) {
    kernel->memory = ram;
    kernel->tables = space_.tables();
    kernel->text = {GuestVirtual(kText), GuestVirtual(kText + kGuestPageSize)};
    describe_types();
    write(GuestVirtual(kText), ByteBuffer(0x4000));
    write(GuestVirtual(kText + 0x4000), types.bytes());
    write(GuestVirtual(kText + 0x1000), bytes_of(kVmemmap));
    kernel->symbols = PackedSymbols({{GuestVirtual(kText + 0x10000), 'T', "_sinittext"},
                                     {GuestVirtual(kText + 0x1000), 'D', "vmemmap_base"},
                                     {GuestVirtual(kText + 0x4000), 'R', "__start_BTF"},
                                     {idle, 'D', "init_task"},
                                     {GuestVirtual(0x1000), 'A', "gdt_page"},
                                     {GuestVirtual(0x2040), 'A', current_name()}});
    for (uint64_t offset = 0; offset < 0x3000; offset += kGuestPageSize) {
      space_.map(GuestVirtual(kPerCpu + offset), GuestPhysical(0x80000 + offset));
    }
    space_.map(GuestVirtual(kGdt), GuestPhysical(0x81000));
    space_.map(GuestVirtual(kIdt), GuestPhysical(0x70000));
    set(idle, "task_struct.group_leader", idle.value);
    set(idle, "task_struct.tasks", member(idle, "task_struct.tasks").value);
    write(member(idle, "task_struct.comm"), as_bytes("swapper/0"));
    root = add_mount({}, {});
  }

  void write(GuestVirtual address, Bytes bytes) { space_.write(address, bytes); }
  GuestVirtual member(GuestVirtual object, const std::string& name) const {
    return object + types.places.at(name).offset;
  }
  void set(GuestVirtual object, const std::string& name, uint64_t value) {
    write(member(object, name), bytes_of(value).first(std::min(types.places.at(name).size, 8UL)));
  }
  GuestVirtual get(GuestVirtual object, const std::string& name) const {
    return GuestVirtual(kernel->read_word(member(object, name)).value());
  }
  GuestVirtual allocate() {
    write(heap_, ByteBuffer(256));
    return std::exchange(heap_, heap_ + 256);
  }

  // A mount on the folder `place` of `parent`, or the root of all.
  GuestVirtual add_mount(GuestVirtual parent, GuestVirtual place, uint64_t magic = 0xef53) {
    const GuestVirtual mount = allocate();
    const GuestVirtual system = allocate();
    const GuestVirtual top = add_dentry({}, "/");
    set(system, "super_block.s_magic", magic);
    set(top, "dentry.d_sb", system.value);
    set(member(mount, "mount.mnt"), "vfsmount.mnt_root", top.value);
    set(member(mount, "mount.mnt"), "vfsmount.mnt_sb", system.value);
    set(mount, "mount.mnt_parent", parent == GuestVirtual() ? mount.value : parent.value);
    set(mount, "mount.mnt_mountpoint", place.value);
    if (parent != GuestVirtual())
      link(member(mount, "mount.mnt_child"), member(parent, "mount.mnt_mounts"));
    return mount;
  }
  GuestVirtual top_of(GuestVirtual mount) const {
    return get(member(mount, "mount.mnt"), "vfsmount.mnt_root");
  }

  GuestVirtual add_dentry(GuestVirtual parent, std::string_view name) {
    const GuestVirtual dentry = allocate();
    write(dentry + 128, as_bytes(name));
    set(member(dentry, "dentry.d_name"), "qstr.name", dentry.value + 128);
    set(member(dentry, "dentry.d_name"), "qstr.len", name.size());
    set(dentry, "dentry.d_parent", parent == GuestVirtual() ? dentry.value : parent.value);
    if (parent == GuestVirtual()) return dentry;
    set(dentry, "dentry.d_hash", 1);
    set(dentry, "dentry.d_inode", 1);
    link(member(dentry, "dentry.d_sib"), member(parent, "dentry.d_children"));
    set(dentry, "dentry.d_sb", get(parent, "dentry.d_sb").value);
    return dentry;
  }

  void set_path(GuestVirtual path, GuestVirtual mount, GuestVirtual dentry) {
    set(path, "path.mnt", member(mount, "mount.mnt").value);
    set(path, "path.dentry", dentry.value);
  }

  GuestVirtual open(GuestVirtual mount, GuestVirtual dentry) {
    const GuestVirtual file = allocate();
    const GuestVirtual inode = allocate();
    set(inode, "inode.i_size", 12345);
    set(dentry, "dentry.d_inode", inode.value);
    set(file, "file.f_inode", inode.value);
    set(file, "file.f_mapping", allocate().value);
    set(inode, "inode.i_mapping", get(file, "file.f_mapping").value);
    set_path(member(file, "file.f_path"), mount, dentry);
    return file;
  }
  GuestVirtual open(std::string_view name) { return open(root, add_dentry(top_of(root), name)); }

  // The start of an ELF file whose build id is twenty times `build`.
  static ByteBuffer first_page(uint8_t build) {
    ByteBuffer page;
    ByteWriter out(page);
    out.bytes(bytes_of(Elf64_Ehdr{.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB},
                                  .e_type = ET_DYN,
                                  .e_phoff = 64,
                                  .e_phnum = 1}));
    out.bytes(bytes_of(Elf64_Phdr{.p_type = PT_NOTE, .p_offset = 120, .p_filesz = 36}));
    out.bytes(bytes_of(std::array<uint32_t, 4>{4, 20, NT_GNU_BUILD_ID, 0x554e47}));
    out.bytes(ByteBuffer(20, std::byte{build}));
    return page;
  }

  // The xarray has two levels.
  void set_cache_entry(GuestVirtual file, uint64_t index, uint64_t entry) {
    const auto node_at = [&](GuestVirtual slot, uint64_t shift) {
      if (kernel->read_word(slot) == 0) write(slot, bytes_of(allocate().value + 2));
      const GuestVirtual node(kernel->read_word(slot).value() - 2);
      set(node, "xa_node.shift", shift);
      return member(node, "xa_node.slots");
    };
    const GuestVirtual top =
        node_at(member(get(file, "file.f_mapping"), "address_space.i_pages"), 4);
    write(node_at(top + (index / 16 * 8), 0) + (index % 16 * 8), bytes_of(entry));
  }

  // As one folio, whose struct page it returns.
  GuestVirtual cache_pages(GuestVirtual file, uint64_t index, Bytes contents) {
    const GuestPhysical frame = next_frame_;
    const uint64_t pages = align_up(contents.size(), kGuestPageSize) / kGuestPageSize;
    next_frame_ = frame + (pages * kGuestPageSize);
    ram->write(frame, contents);
    const GuestVirtual page(kVmemmap + (frame.value / kGuestPageSize * 32));
    set(page, "page.flags", 4);
    set(page, "page.mapping", get(file, "file.f_mapping").value);
    set(page, "page.index", index);
    for (uint64_t at = index; at < index + pages; ++at) {
      set_cache_entry(file, at, at == index ? page.value : (index % 16 * 4) + 2);
    }
    return page;
  }
  GuestVirtual cache_first_page(GuestVirtual file, uint8_t build) {
    return cache_pages(file, 0, first_page(build));
  }
  void cache_file(GuestVirtual file, Bytes contents) {
    set(get(file, "file.f_inode"), "inode.i_size", contents.size());
    for (uint64_t at = 0; at < contents.size(); at += kGuestPageSize) {
      cache_pages(file, at / kGuestPageSize,
                  contents.subspan(at, std::min(kGuestPageSize, contents.size() - at)));
    }
  }

  // Gives the task a root, and a number in a pid namespace below the first.
  void enter_namespaces(GuestVirtual task, GuestVirtual mount, uint64_t own_pid) {
    const GuestVirtual folders = allocate();
    const GuestVirtual pid = allocate();
    set_path(member(folders, "fs_struct.root"), mount, top_of(mount));
    set(task, "task_struct.fs", folders.value);
    set(pid, "pid.level", 1);
    write(member(pid, "pid.numbers"), bytes_of(std::array<uint64_t, 4>{1, 0, own_pid}));
    set(task, "task_struct.thread_pid", pid.value);
  }

  // It has the next pid, and an address space without VMAs.
  GuestVirtual add_process(std::string_view name) {
    const GuestVirtual task = allocate();
    const GuestVirtual mm = allocate();
    const GuestVirtual signals = allocate();
    write(member(task, "task_struct.comm"), as_bytes(name));
    set(task, "task_struct.pid", ++last_pid_);
    set(task, "task_struct.tgid", last_pid_);
    set(task, "task_struct.group_leader", task.value);
    set(task, "task_struct.real_parent", idle.value);
    set(task, "task_struct.real_cred", allocate().value);
    set(task, "task_struct.signal", signals.value);
    set(task, "task_struct.tasks", get(idle, "task_struct.tasks").value);
    set(idle, "task_struct.tasks", member(task, "task_struct.tasks").value);
    set(signals, "signal_struct.nr_threads", 1);
    set(signals, "signal_struct.thread_head", member(task, "task_struct.thread_node").value);
    set(task, "task_struct.thread_node", member(signals, "signal_struct.thread_head").value);
    set(task, "task_struct.mm", mm.value);
    set(member(mm, "mm_struct.context"), "context.ctx_id", last_pid_);

    const GuestPhysical tables(uint64_t{last_pid_ + 1} << 24);
    const GuestVirtual top(0xffff'8890'0000'0000 + tables.value);
    space_.map(top, tables);
    set(mm, "mm_struct.pgd", top.value);
    user_spaces
        .try_emplace(task, *ram, PageTables{PageTables::Format::FourLevel, tables}, tables + 0x2000)
        .first->second.map(GuestVirtual(kIdt), GuestPhysical(0x70000));
    return task;
  }

  // Moves the task into a new cgroup, and returns that.
  GuestVirtual enter_cgroup(GuestVirtual task, std::string_view path) {
    GuestVirtual node = allocate();
    for (const std::string_view name : split(path, '/')) {
      const GuestVirtual parent = std::exchange(node, allocate());
      write(node + 128, as_bytes(name));
      set(node, "kernfs_node.name", node.value + 128);
      set(node, "kernfs_node." + node_parent(), parent.value);
    }
    const GuestVirtual cgroup = allocate();
    const GuestVirtual membership = allocate();
    set(cgroup, "cgroup.kn", node.value);
    set(membership, "css_set.dfl_cgrp", cgroup.value);
    set(task, "task_struct.cgroups", membership.value);
    return cgroup;
  }
  std::string node_parent() const { return has_maple_tree_ ? "__parent" : "parent"; }

  // `VMAs` rise. The old tree and its VMAs stay in memory, as freed ones do.
  void set_vmas(GuestVirtual task, const std::vector<Vma>& vmas) {
    const GuestVirtual mm = get(task, "task_struct.mm");
    std::vector<Slot> slots;
    for (const Vma& vma : vmas) {
      const GuestVirtual object = allocate();
      set(object, "vm_area_struct.vm_start", vma.range.start);
      set(object, "vm_area_struct.vm_end", vma.range.end);
      set(object, "vm_area_struct.vm_mm", mm.value);
      set(object, "vm_area_struct.vm_flags", vma.is_code ? 5 : 3);
      set(object, "vm_area_struct.vm_pgoff", vma.first_page);
      set(object, "vm_area_struct.vm_file", vma.file.value);
      if (has_maple_tree_ && (slots.empty() || slots.back().last + 1 < vma.range.start)) {
        slots.push_back({0, vma.range.start - 1});
      }
      slots.push_back({object.value, vma.range.end - 1});
    }
    set(mm, tree_name(), has_maple_tree_ ? build_maple_tree(slots) : build_binary_tree(slots));
  }
  std::string tree_name() const { return has_maple_tree_ ? "mm_struct.mm_mt" : "mm_struct.mm_rb"; }

  // The vCPU of the task, in user mode.
  VcpuState run(GuestVirtual task, uint64_t ip) {
    write(GuestVirtual(kPerCpu + 0x2040), bytes_of(task.value));
    return {.ip = ip,
            .cr0 = 0x80000001,
            .cr3 = user_spaces.at(task).tables().root.value,
            .cr4 = 0x20,
            .gdt_base = kGdt,
            .idt_base = kIdt,
            .long_mode = true,
            .code_is_64_bit = true,
            .privilege = 3};
  }

  // Takes the task off its CPU, in a function that will go on at `ip` with these registers.
  void switch_out(GuestVirtual task, uint64_t state, uint64_t ip, uint64_t sp, uint64_t bp) {
    write(GuestVirtual(sp - 16), bytes_of(std::array{bp, ip}));
    set(task, "task_struct.thread", sp - 16);
    set(task, "task_struct.__state", state);
    set(task, "task_struct.on_cpu", 0);
    const std::string count = state == 0 ? "task_struct.nivcsw" : "task_struct.nvcsw";
    set(task, count, get(task, count).value + 1);
  }

  // Moves the per-CPU page with the current task away from its neighbours.
  void scatter_per_cpu_pages() { space_.map(GuestVirtual(kPerCpu + 0x2000), space_.allocate()); }

  std::shared_ptr<SparseRam> ram = std::make_shared<SparseRam>();
  std::shared_ptr<LinuxKernel> kernel = std::make_shared<LinuxKernel>();
  BtfBuilder types{8};
  const GuestVirtual idle{kText + 0x2000};
  GuestVirtual root;
  std::map<GuestVirtual, PageTableBuilder> user_spaces;

 private:
  struct Slot {
    uint64_t entry = 0;
    uint64_t last = 0;
  };

  void link(GuestVirtual item, GuestVirtual head) {
    write(item, bytes_of(kernel->read_word(head).value()));
    write(head, bytes_of(item.value));
  }

  const char* current_name() const { return has_maple_tree_ ? "pcpu_hot" : "current_task"; }

  uint64_t build_binary_tree(std::span<const Slot> slots) {
    if (slots.empty()) return 0;
    const size_t middle = slots.size() / 2;
    const GuestVirtual node = member(GuestVirtual(slots[middle].entry), "vm_area_struct.vm_rb");
    set(node, "rb_node.rb_left", build_binary_tree(slots.first(middle)));
    set(node, "rb_node.rb_right", build_binary_tree(slots.subspan(middle + 1)));
    return node.value;
  }

  uint64_t build_maple_tree(std::vector<Slot> level) {
    level.push_back({0, UINT64_MAX});
    for (bool is_leaf = true; is_leaf || level.size() > 1; is_leaf = false) {
      const size_t width = is_leaf ? 16 : 10;
      std::vector<Slot> above;
      for (size_t i = 0; i < level.size(); ++i) {
        if (i % width == 0) above.push_back({allocate().value | (is_leaf ? 1 : 3) << 3 | 4});
        const GuestVirtual pivot(align_down(above.back().entry, 256) + 8 + (i % width * 8));
        if (i % width < width - 1) write(pivot, bytes_of(level[i].last));
        write(pivot + ((width - 1) * 8), bytes_of(level[i].entry));
        above.back().last = level[i].last;
      }
      level = std::move(above);
    }
    return level.front().entry | 2;
  }

  using Members = std::vector<std::pair<std::string, int>>;

  // `words` are members of eight bytes, after the others.
  int add(const std::string& name, std::string_view words, Members members = {}) {
    for (const std::string_view word : split(words, ' ')) members.emplace_back(word, types.pointer);
    return types.add_struct(name, members);
  }

  void describe_types() {
    const int integer = types.integer;
    const auto words = [&](uint32_t count) { return types.array(types.pointer, count); };
    const int list = add("list_head", "next prev");
    add("task_struct",
        "mm group_leader real_parent real_cred signal fs thread_pid cgroups nvcsw nivcsw "
        "start_time",
        {{"__state", integer},
         {"exit_state", integer},
         {"flags", integer},
         {"pid", integer},
         {"tgid", integer},
         {"comm", types.array(types.character, 16)},
         {"tasks", list},
         {"thread_node", list},
         {"on_cpu", integer},
         {"prio", integer},
         {"se", add("sched_entity", "sum_exec_runtime prev_sum_exec_runtime")},
         {"sched_info", add("sched_info", "run_delay last_arrival last_queued")},
         {"thread", add("thread_struct", "sp")}});
    add("inactive_task_frame", "bp ret_addr");
    add("signal_struct", "", {{"nr_threads", integer}, {"thread_head", list}});
    add("cred", "", {{"euid", integer}});
    add("css_set", "dfl_cgrp");
    add("cgroup", "kn", {{"self", add("cgroup_subsys_state", "flags serial_nr")}});
    add("kernfs_node", node_parent() + " name");
    add("pcpu_hot", "current_task");
    add("mm_struct", "pgd exec_vm arg_start arg_end env_start env_end",
        {{"context", add("context", "ctx_id vdso")},
         has_maple_tree_ ? Members::value_type("mm_mt", add("maple_tree", "ma_root"))
                         : Members::value_type("mm_rb", add("rb_root", "rb_node"))});
    add("vm_area_struct", "vm_start vm_end vm_mm vm_flags vm_pgoff vm_file",
        {{"anon", integer}, {"vm_rb", add("rb_node", "parent rb_right rb_left")}});
    for (const auto& [name, width] : {std::pair{"maple_range_64", 16U}, {"maple_arange_64", 10U}}) {
      add(name, "",
          {{"parent", types.pointer}, {"pivot", words(width - 1)}, {"slot", words(width)}});
    }

    const int path = add("path", "mnt dentry");
    const int file = add("file", "f_inode f_mapping", {{"f_path", path}});
    add("backing_file", "", {{"file", file}, {"user_path", path}});
    add("inode", "i_size i_ino i_generation i_mtime_sec i_mtime_nsec i_mapping i_sb i_dentry");
    add("fs_struct", "", {{"root", path}});
    add("pid", "", {{"level", integer}, {"numbers", types.array(add("upid", "nr ns"), 1)}});
    add("dentry", "d_parent d_inode d_sb d_sib d_children d_alias",
        {{"d_hash", add("node", "pprev")}, {"d_name", add("qstr", "name", {{"len", integer}})}});
    add("mount", "mnt_parent mnt_mountpoint mnt_child mnt_mounts",
        {{"hash", list}, {"mnt", add("vfsmount", "mnt_root mnt_sb")}});
    add("super_block", "s_magic");
    add("address_space", "", {{"i_pages", add("xarray", "xa_head")}});
    add("xa_node", "shift", {{"parent", types.pointer}, {"slots", words(16)}});
    add("page", "flags mapping index private");
    types.add_enum({"PG_locked", "PG_referenced", "PG_uptodate"});

    const int gdt = btf__add_var(types.get(), "gdt_page", BTF_VAR_GLOBAL_ALLOCATED, integer);
    const int current =
        btf__add_var(types.get(), current_name(), BTF_VAR_GLOBAL_ALLOCATED, integer);
    btf__add_datasec(types.get(), ".data..percpu", 0x3000);
    btf__add_datasec_var_info(types.get(), gdt, 0x1000, 4);
    btf__add_datasec_var_info(types.get(), current, 0x2040, 4);
  }

  bool has_maple_tree_;
  PageTableBuilder space_{
      *ram, {PageTables::Format::FourLevel, GuestPhysical(0x1000)}, GuestPhysical(0x100000)};
  GuestVirtual heap_{0xffff'8880'1000'0000};
  GuestPhysical next_frame_{0x800000};
  uint32_t last_pid_ = 0;
};

}  // namespace kvmprof::guest
