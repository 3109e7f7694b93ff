// Small guests in good order, for a fuzzer to damage.
#pragma once

#include <string>
#include <vector>

#include "guest/kernel_image.h"
#include "guest/task_kernel.h"
#include "guest/untyped_kernel.h"
#include "orc_rows.h"

namespace kvmprof {

struct GuestScene {
  guest::SparseRam ram;
  guest::LinuxKernel kernel;  // without symbols when it is to be searched for
  guest::VcpuState vcpu;
  std::string landmark;  // what its readers find while it is whole
};

inline GuestScene scene_to_search(guest::KernelRecipe recipe) {
  recipe.functions = 520;
  recipe.load_address = 0x400000;
  GuestScene scene{.ram = guest::SparseRam(), .landmark = "sys_call_520"};
  guest::KernelImage(scene.ram, std::move(recipe)).write_trampoline();
  return scene;
}

inline GuestScene scene_with_modules(guest::KernelFlavour flavour) {
  guest::ModularKernel guest(flavour, std::make_shared<guest::SparseRam>());
  guest.set_up_trampoline();
  guest.load("disk", 0);
  const GuestVirtual coming = guest.load("net", 1);
  guest.set(guest.member(coming, "module.list"), "list_head.prev", guest.at("modules").value);
  guest.set(coming, "module.state", guest::ModularKernel::Coming);
  guest.set_init_text(coming, guest.slot(2), 0x100);
  if (!flavour.has_mem_array) guest.hide_in_code("modules", "module_get_kallsym");
  return {*guest.ram, *guest.kernel, {}, "disk_open"};
}

inline GuestScene scene_without_btf(guest::UntypedFlavour flavour) {
  guest::UntypedKernel guest(flavour);
  guest.set_up_trampoline();
  const GuestVirtual disk = guest.insert("disk", 0);
  guest.add_use(guest.insert("net", 1), disk);
  return {*guest.ram, *guest.kernel, {}, "disk_open"};
}

// Function 1 runs for function 2, for the system call entry 3, for a program.
inline GuestScene scene_with_tasks(bool has_maple_tree, std::optional<unwind::OrcFormat> orc) {
  constexpr uint64_t kOrc = guest::TaskKernel::kText + 0x8000;
  constexpr uint64_t kUserRegs = 0xffff'c900'0001'4000 - 168;
  constexpr uint64_t kCode = 0x401000;
  constexpr uint64_t kStack = 0x7ffc'0000'0040;
  const auto function = [](uint64_t number) { return guest::TaskKernel::kText + (number * 32); };
  const auto words = [](std::initializer_list<uint64_t> list) {
    const Bytes bytes = std::as_bytes(std::span(list));
    return ByteBuffer(bytes.begin(), bytes.end());
  };

  guest::TaskKernel guest(has_maple_tree);
  const auto name = [&](uint64_t address, std::string symbol) {
    add_symbol(*guest.kernel, {GuestVirtual(address), 'T', std::move(symbol)});
  };
  for (uint64_t number = 0; number < 10; ++number) {
    name(function(number), fmt::format("f{}", number));
    guest.write(GuestVirtual(function(number)), as_bytes("\x55\x48\x89\xe5"));
    guest.write(GuestVirtual(function(number) + 11), as_bytes("\xe8"));
  }
  const uint64_t sp = kUserRegs - 32;
  guest.write(GuestVirtual(sp), words({sp + 16, function(2) + 16, 0, function(3) + 16}));
  guest.write(GuestVirtual(kUserRegs + 32), words({kStack}));
  guest.write(GuestVirtual(kUserRegs + 128), words({kCode, 0x33, 0x246, kStack - 16, 0x2b}));
  if (orc) {
    TestOrcTable table(*orc, kOrc);
    table.add(function(0), {"end"});
    table.add(function(1), {"call", "sp", 16});
    table.add(function(3), {"regs", "sp", 0});
    table.add(function(4), {"iret", "sp", 0});
    for (uint64_t number = 5; number < 40; ++number) table.add(function(number), {"call", "sp", 8});
    const uint64_t rows = kOrc + table.addresses.size();
    guest.write(GuestVirtual(kOrc), table.addresses);
    guest.write(GuestVirtual(rows), table.rows);
    name(kOrc, "__start_orc_unwind_ip");
    name(rows, "__stop_orc_unwind_ip");
    name(rows, "__start_orc_unwind");
  }

  const GuestVirtual task = guest.add_process("worker");
  const GuestVirtual mount =
      guest.add_mount(guest.root, guest.add_dentry(guest.top_of(guest.root), "usr"));
  const GuestVirtual program = guest.open(mount, guest.add_dentry(guest.top_of(mount), "program"));
  guest.cache_first_page(program, 7);
  std::vector<guest::TaskKernel::Vma> vmas(9);
  for (uint64_t i = 0; i < vmas.size(); ++i) {
    vmas[i] = {range_of(kCode + (i * 8192), 4096), program, i};
  }
  // The second caller is generated code.
  vmas[1] = {range_of(kCode + 0x2000, 4096)};
  const GuestVirtual folder = guest.add_dentry(guest.top_of(guest.root), "tmp");
  guest.cache_file(guest.open(guest.root, guest.add_dentry(folder, "perf-7.map")),
                   as_bytes("403000 10 made\n"));
  guest.enter_namespaces(task, guest.root, 7);
  guest.set_vmas(task, vmas);
  guest::PageTableBuilder& user = guest.user_spaces.at(task);
  user.write(GuestVirtual(kCode), guest::TaskKernel::first_page(7), guest::PageTableBuilder::kUser);
  user.write(GuestVirtual(kStack), words({kStack + 16, kCode + 0x40, 0, kCode + 0x2000}),
             guest::PageTableBuilder::kUser);
  guest.set(guest.get(task, "task_struct.mm"), "mm_struct.arg_start", kStack);
  guest.set(guest.get(task, "task_struct.mm"), "mm_struct.arg_end", kStack + 8);

  // To the vCPU the task runs, and to the scheduler it sleeps in the same place.
  guest.switch_out(task, 1, function(1) + 8, sp, sp);
  guest::VcpuState vcpu = guest.run(task, function(1) + 8);
  vcpu.privilege = 0;
  vcpu.registers[guest::VcpuState::Sp] = vcpu.registers[guest::VcpuState::Bp] = sp;
  return {*guest.ram, *guest.kernel, vcpu, "/usr/program"};
}

// Inputs name them by number, so a new one goes at the end.
inline std::vector<GuestScene> guest_scenes() {
  using enum guest::PageTables::Format;
  using enum guest::KernelRecipe::Addresses;
  return {
      scene_to_search({}),
      scene_to_search({.paging = FiveLevel, .addresses = FromItself, .has_vmcoreinfo = false}),
      scene_to_search({.paging = Pae, .addresses = Whole, .addresses_first = true, .alignment = 4}),
      scene_to_search(
          {.paging = TwoLevel, .addresses = FromBase, .alignment = 4, .has_vmcoreinfo = false}),
      scene_with_modules({}),
      scene_with_modules({.word_size = 8, .has_mem_array = false}),
      scene_with_modules({.word_size = 4, .has_mem_array = false}),
      scene_with_tasks(true, unwind::OrcFormat::Linux6Dot4),
      scene_with_tasks(false, unwind::OrcFormat::Linux4Dot14),
      scene_with_tasks(true, std::nullopt),
      scene_without_btf({.name = "Mem"}),
      scene_without_btf({.name = "Layout32", .word_size = 4, .has_mem_array = false}),
  };
}

}  // namespace kvmprof
