#include <algorithm>
#include <string>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/base/text.h"
#include "kvmprof/guest/guest_counters.h"
#include "kvmprof/guest/modules/modules.h"

#include "modules/module_list.h"

namespace kvmprof::guest {
namespace {

// In all lists together. A desktop has a few hundred.
constexpr size_t kMaxUses = 1 << 16;

class ProcModules {
 public:
  ProcModules(const LinuxKernel& kernel, ModuleList& list, Diagnostics& diagnostics)
      : kernel_(kernel),
        layout_(list.layout()),
        diagnostics_(diagnostics),
        listed_(list.walk()),
        taint_table_(layout_.taint.size > 0 ? kernel.address_of("taint_flags") : std::nullopt) {
    for (const ListedModule& module : listed_) {
      ByteReader name(layout_.name.bytes_in(module.bytes));
      names_[module.address.value] = printable(name.padded_string(layout_.name.size));
    }
  }

  std::string text() {
    std::string text;
    for (const ListedModule& module : listed_) text += line(module);
    return text;
  }

 private:
  std::string line(const ListedModule& module) {
    uint32_t size = 0;
    for (const KernelField part : layout_.part_sizes) {
      size += static_cast<uint32_t>(part.value_in(module.bytes));
    }
    const uint64_t state = layout_.state.value_in(module.bytes);
    const bool coming = state == layout_.coming;
    const bool going = state == layout_.going;
    std::string line =
        fmt::format("{} {} {} {} 0x{:0{}x}", names_[module.address.value], size, usage(module),
                    coming  ? "Loading"
                    : going ? "Unloading"
                            : "Live",
                    layout_.text.base.value_in(module.bytes), 2 * kernel_.word_size);
    if (const uint64_t taints = layout_.taints.value_in(module.bytes); taints != 0) {
      line += fmt::format(" ({}{})", taint_letters(taints), coming ? "+" : going ? "-" : "");
    }
    return line + '\n';
  }

  std::string usage(const ListedModule& module) {
    if (layout_.references.size == 0) return "- -";  // no CONFIG_MODULE_UNLOAD
    std::string users = user_names(module);
    if (layout_.init.value_in(module.bytes) != 0 && layout_.exit.value_in(module.bytes) == 0) {
      users += "[permanent],";
    }
    // Being loaded holds one reference, which is not shown.
    const auto count = static_cast<int32_t>(layout_.references.value_in(module.bytes) - 1);
    return fmt::format("{} {}", count, users.empty() ? "-" : users);
  }

  std::string user_names(const ListedModule& module) {
    const GuestVirtual head = module.address + layout_.users.offset;
    std::string users;
    std::vector<uint64_t> seen;
    for (GuestVirtual link(layout_.users.value_in(module.bytes)); link != head;) {
      const auto next = kernel_.read_word(link);
      const auto user = kernel_.read_word(link - layout_.use.next.offset + layout_.use.user.offset);
      if (!next || !user || ++uses_ > kMaxUses || std::ranges::count(seen, *user) != 0) {
        diagnostics_.count(kModuleUsersDamaged);
        break;
      }
      // A module becomes a user while it is still unformed.
      if (const auto name = names_.find(*user); name != names_.end()) {
        users += name->second + ',';
        seen.push_back(*user);
      }
      link = GuestVirtual(*next);
    }
    return users;
  }

  // Distributions add letters of their own, so the guest's table comes first.
  std::string taint_letters(uint64_t taints) const {
    constexpr std::string_view kMainline = "PFSRMBUDAWCIOELKXTNJ";
    std::string letters;
    for (uint64_t bit = 0; bit < 64; ++bit) {
      if ((taints >> bit & 1) == 0) continue;
      char letter = bit < kMainline.size() ? kMainline[bit] : '?';
      const uint64_t offset = (bit * layout_.taint.size) + layout_.taint.letter.offset;
      if (taint_table_) kernel_.read(*taint_table_ + offset, mutable_bytes_of(letter));
      letters += letter;
    }
    return printable(letters);
  }

  const LinuxKernel& kernel_;
  const ModuleLayout& layout_;
  Diagnostics& diagnostics_;
  std::vector<ListedModule> listed_;
  std::optional<GuestVirtual> taint_table_;
  absl::flat_hash_map<uint64_t, std::string> names_;
  size_t uses_ = 0;
};

}  // namespace

std::string guest_proc_modules(const LinuxKernel& kernel, Diagnostics& diagnostics) {
  auto list = ModuleList::open(kernel, diagnostics);
  return list ? ProcModules(kernel, *list, diagnostics).text() : "";
}

}  // namespace kvmprof::guest
