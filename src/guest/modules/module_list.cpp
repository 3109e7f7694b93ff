#include "modules/module_list.h"

#include <algorithm>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/guest/guest_counters.h"

#include "modules/module_probe.h"
#include "x86/linux/kernel_variables.h"

namespace kvmprof::guest {
namespace {

constexpr int kModuleListAttempts = 3;
constexpr uint64_t kMaxOrcRows = 1 << 22;

// What struct module itself says. Code that claims the kernel's addresses is left without any.
GuestModule describe(const LinuxKernel& kernel, const ModuleLayout& layout, Bytes bytes) {
  const auto code = [&](const ModuleLayout::Region& region) {
    const Range<GuestVirtual> range = region.in(bytes);
    return range.empty() || range.overlaps(kernel.text) ? Range<GuestVirtual>{} : range;
  };
  GuestModule module;
  module.name = ByteReader(layout.name.bytes_in(bytes)).padded_string(layout.name.size);
  module.text = code(layout.text);
  module.init_text = code(layout.init_text);
  module.build_id = BuildId(layout.build_id.bytes_in(bytes));
  if (const uint64_t count = layout.orc_count.value_in(bytes); count <= kMaxOrcRows) {
    module.orc = {GuestVirtual(layout.orc_addresses.value_in(bytes)),
                  GuestVirtual(layout.orc_rows.value_in(bytes)), count};
  }
  return module;
}

}  // namespace

std::unique_ptr<ModuleList> ModuleList::open(const LinuxKernel& kernel, Diagnostics& diagnostics) {
  // A kernel without this function cannot load modules.
  if (!kernel.address_of("module_get_kallsym")) return nullptr;
  if (const auto head = find_module_list(kernel)) {
    return std::make_unique<ModuleList>(kernel, *head, diagnostics);
  }
  diagnostics.count(kNoGuestModules,
                    "its kallsyms lacks the symbol 'modules' (CONFIG_KALLSYMS_ALL)");
  return nullptr;
}

ModuleList::ModuleList(const LinuxKernel& kernel, GuestVirtual head, Diagnostics& diagnostics)
    : kernel_(kernel), diagnostics_(diagnostics), head_(head) {
  try {
    layout_ = ModuleLayout(KernelTypes(kernel));
    knows_layout_ = true;
  } catch (const Error& error) {
    layout_ = start_of_module_layout(kernel.word_size);
    why_probed_ = error.what();
  }
}

// Each new module may show a member that the others leave empty, so each walk probes again.
std::vector<ListedModule> ModuleList::walk() {
  std::vector<ListedModule> listed = walk_until_steady();
  if (!why_probed_.empty() && !listed.empty() && probe(listed)) return walk_until_steady();
  if (!knows_layout_) listed.clear();
  return listed;
}

// A failure leaves the layout as it was.
bool ModuleList::probe(const std::vector<ListedModule>& listed) {
  std::vector<GuestVirtual> addresses(listed.size());
  std::ranges::transform(listed, addresses.begin(), &ListedModule::address);
  const ByteBuffer newest = read_probed_bytes(kernel_, addresses.front());
  try {
    ProbedLayout probed = probe_module_layout(kernel_, addresses);
    for (const std::string& what : probed.unknown) {
      diagnostics_.count(kModuleMemberUnknown, what, why_probed_);
    }
    layout_ = std::move(probed.layout);
    knows_layout_ = true;
    return true;
  } catch (const Error& error) {
    if (knows_layout_) return false;
    diagnostics_.count(kNoGuestModules, fmt::format("{}, and {}", why_probed_, error.what()));
    // The last steps of loading change members that are not known yet.
    fingerprint_.expect(kernel_, addresses.front(), newest);
    return false;
  }
}

std::vector<ListedModule> ModuleList::walk_until_steady() {
  std::vector<ListedModule> listed;
  for (int attempt = 0; attempt < kModuleListAttempts; ++attempt) {
    const bool whole = walk_once(listed);
    if (!fingerprint_.holds(*kernel_.memory)) continue;
    if (!whole) diagnostics_.count(kModuleListDamaged);
    return listed;
  }
  diagnostics_.count(kModuleListChanging);
  return listed;
}

// False when the list does not lead back to its head.
bool ModuleList::walk_once(std::vector<ListedModule>& listed) {
  listed.clear();
  fingerprint_ = {};
  const auto first = kernel_.read_word(head_);
  if (!first) return false;
  fingerprint_.expect(kernel_, head_, bytes_of(*first).first(kernel_.word_size));

  // Unloading changes the state, so a struct's page tells of it even after it was unmapped.
  std::vector<KernelField> watched = layout_.identity;
  watched.insert(watched.end(), {layout_.state, layout_.next});
  absl::flat_hash_set<uint64_t> seen;
  for (GuestVirtual link(*first); link != head_;) {
    if (seen.size() == kMaxGuestModules || !seen.insert(link.value).second) return false;
    ListedModule module{link - layout_.next.offset, ByteBuffer(layout_.size)};
    if (!kernel_.read(module.address, module.bytes)) return false;
    fingerprint_.expect(kernel_, module.address, module.bytes, watched);
    link = GuestVirtual(layout_.next.value_in(module.bytes));
    if (layout_.state.value_in(module.bytes) != layout_.unformed) {
      listed.push_back(std::move(module));
    }
  }
  return true;
}

const GuestModules& ModuleList::modules() {
  for (int attempt = 0; attempt < kModuleListAttempts; ++attempt) {
    if (loaded_ && fingerprint_.holds(*kernel_.memory)) break;
    reload();
  }
  return modules_;
}

void ModuleList::reload() {
  absl::flat_hash_map<uint64_t, Load> earlier;
  for (Load& load : loads_) earlier.emplace(load.listed.address.value, std::move(load));
  const std::vector<ListedModule> listed = walk();

  // Unchanged modules are charged first, so that the allowance bounds all that is held.
  ModuleReader reader(kernel_, layout_);
  std::vector<std::optional<Load>> loads(listed.size());
  for (size_t i = 0; i < listed.size(); ++i) {
    const auto found = earlier.find(listed[i].address.value);
    if (found == earlier.end() || !is_current(found->second, listed[i])) continue;
    reader.spend(found->second.cost);
    loads[i] = std::move(found->second);
  }

  loads_.clear();
  modules_.clear();
  loaded_ = true;
  for (size_t i = 0; i < listed.size(); ++i) {
    std::optional<Load> current = loads[i] ? std::move(loads[i]) : load(listed[i], reader);
    if (!current) {
      loaded_ = false;
      continue;
    }
    fingerprint_.expect(kernel_, current->note.address, current->note.id.bytes());
    modules_.push_back(current->module);
    loads_.push_back(std::move(*current));
  }
}

bool ModuleList::is_same(const ListedModule& a, Bytes b) const {
  return std::ranges::all_of(layout_.identity, [&](KernelField field) {
    return as_text(field.bytes_in(a.bytes)) == as_text(field.bytes_in(b));
  });
}

// Another build of a module may come to lie exactly where the last one did.
bool ModuleList::is_current(const Load& load, const ListedModule& listed) const {
  ByteBuffer id(load.note.id.bytes().size());
  return is_same(load.listed, listed.bytes) && kernel_.read(load.note.address, id) &&
         BuildId(id) == load.note.id;
}

// Gives nothing when the module changed meanwhile, since its tables may have been freed.
std::optional<ModuleList::Load> ModuleList::load(const ListedModule& listed, ModuleReader& reader) {
  Load load{listed, {}, 0, nullptr};
  GuestModule module = describe(kernel_, layout_, listed.bytes);
  const uint64_t spent_before = reader.spent();
  std::string damage;
  try {
    module.symbols = reader.symbols(listed.bytes);
    if (module.build_id.empty()) {
      load.note = reader.build_id_note(listed.bytes);
      module.build_id = load.note.id;
    }
  } catch (const Error& error) {
    damage = error.what();
  }

  ByteBuffer now(layout_.size);
  if (!kernel_.read(listed.address, now) || !is_same(listed, now)) return std::nullopt;
  if (!damage.empty() && !std::exchange(told_of_damage_, true)) {
    diagnostics_.count(kModuleDamaged, printable(module.name), damage);
  }
  load.cost = reader.spent() - spent_before;
  load.module = std::make_shared<const GuestModule>(std::move(module));
  return load;
}

GuestModules read_guest_modules(const LinuxKernel& kernel, Diagnostics& diagnostics) {
  auto list = ModuleList::open(kernel, diagnostics);
  return list ? list->modules() : GuestModules{};
}

}  // namespace kvmprof::guest
