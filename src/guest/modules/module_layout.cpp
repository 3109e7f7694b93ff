#include "modules/module_layout.h"

#include <algorithm>

#include "kvmprof/base/error.h"

namespace kvmprof::guest {
namespace {

constexpr uint32_t kMaxModuleStruct = 8192;  // about 1 KiB without lock debugging
constexpr uint32_t kMaxParts = 32;
constexpr uint32_t kMaxModuleNameSize = 256;

}  // namespace

ModuleLayout::ModuleLayout(const KernelTypes& types)
    : size(types.size("module")),
      next(types.field("module", "list.next")),
      name(types.field("module", "name")),
      state(types.field("module", "state")),
      taints(types.field("module", "taints")),
      coming(static_cast<uint64_t>(types.enumerator("MODULE_STATE_COMING"))),
      going(static_cast<uint64_t>(types.enumerator("MODULE_STATE_GOING"))),
      unformed(static_cast<uint64_t>(types.enumerator("MODULE_STATE_UNFORMED"))),
      build_id(types.any_field("module", {"build_id"})),
      orc_count(types.any_field("module", {"arch.num_orcs"})),
      orc_addresses(types.any_field("module", {"arch.orc_unwind_ip"})),
      orc_rows(types.any_field("module", {"arch.orc_unwind"})),
      references(types.any_field("module", {"refcnt"})),
      users(types.any_field("module", {"source_list.next"})),
      init(types.any_field("module", {"init"})),
      exit(types.any_field("module", {"exit"})),
      use{types.any_field("module_use", {"source_list.next"}),
          types.any_field("module_use", {"source"})},
      taint{types.find_size("taint_flag").value_or(0), types.any_field("taint_flag", {"c_true"})} {
  find_regions(types);
  find_symbols(types);
  if (size > kMaxModuleStruct || name.size > kMaxModuleNameSize || exported.size == 0) {
    fail("its kernel's BTF gives an impossible struct module");
  }
  identify_by(types.any_field("module", {"core_kallsyms"}),
              types.any_field("module", {"mkobj.kobj.sd"}));
}

void ModuleLayout::identify_by(KernelField core_symbols, KernelField sysfs_node) {
  identity = {name,      text.base, text.end,     init_text.base, init_text.end, symbol_table,
              orc_count, orc_rows,  core_symbols, build_id,       sysfs_node};
  std::erase_if(identity, [](KernelField field) { return field.size == 0; });
}

void ModuleLayout::find_regions(const KernelTypes& types) {
  const auto parts = types.find_field("module", "mem");
  if (!parts) {  // before Linux 6.4 (ac3b43283923)
    const auto field = [&](std::string_view path) { return types.field("module", path); };
    text = {field("core_layout.base"), {}, field("core_layout.text_size")};
    init_text = {field("init_layout.base"), {}, field("init_layout.text_size")};
    read_only = {text.base, text.end, field("core_layout.ro_size")};
    part_sizes = {field("core_layout.size"), field("init_layout.size")};
    return;
  }
  const uint32_t stride = std::max(types.size("module_memory"), 1U);
  const auto part = [&](int64_t index) {
    const auto field = [&](std::string_view path) {
      KernelField found = types.field("module_memory", path);
      found.offset += parts->offset + (static_cast<uint32_t>(index) * stride);
      return found;
    };
    return Region{field("base"), {}, field("size")};
  };
  text = part(types.enumerator("MOD_TEXT"));
  init_text = part(types.enumerator("MOD_INIT_TEXT"));
  read_only = part(types.enumerator("MOD_RODATA"));
  for (uint32_t i = 0; i < std::min(parts->size / stride, kMaxParts); ++i) {
    part_sizes.push_back(part(i).end);
  }
}

void ModuleLayout::find_symbols(const KernelTypes& types) {
  symbol_table = types.field("module", "kallsyms");
  table = {types.size("mod_kallsyms"), types.field("mod_kallsyms", "symtab"),
           types.field("mod_kallsyms", "num_symtab"), types.field("mod_kallsyms", "strtab"),
           types.any_field("mod_kallsyms", {"typetab"})};

  exports = types.field("module", "syms");
  export_count = types.field("module", "num_syms");
  const bool relative = types.find_field("kernel_symbol", "value_offset").has_value();
  exported = {types.size("kernel_symbol"), relative,
              types.field("kernel_symbol", relative ? "value_offset" : "value"),
              types.field("kernel_symbol", relative ? "name_offset" : "name")};
}

}  // namespace kvmprof::guest
