#include "kvmprof/guest/kernel/kernel_types.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>

#include <array>
#include <cstring>
#include <span>
#include <vector>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"

#include "memory/scratch_bytes.h"
#include "x86/linux/kernel_variables.h"

namespace kvmprof::guest {
namespace {

using BtfHandle = CHandle<btf, btf__free>;

constexpr uint64_t kMaxBtfSize = 32 << 20;  // a distribution's has 4 to 7 MiB
// Not sizeof(btf_header), which has grown while older guests have not.
constexpr size_t kOldestBtfHeaderSize = 24;
constexpr size_t kMaxTypeNameSize = 128;
constexpr int kMaxNesting = 16;
constexpr int kMaxMembersSearched = 1 << 16;

// The size of the BTF that starts with these bytes, or 0 when none does.
uint64_t btf_size(ByteReader header) {
  const bool marked = header.u16() == BTF_MAGIC && header.u8() == BTF_VERSION;
  header.skip(1);
  const uint64_t header_size = header.u32();
  const uint64_t types = header.u32();
  const uint64_t types_size = header.u32();
  const uint64_t strings = header.u32();
  const uint64_t size = header_size + strings + header.u32();
  const bool fits = header_size >= kOldestBtfHeaderSize && header_size % 4 == 0 && types == 0 &&
                    types_size <= strings && size <= kMaxBtfSize;
  return header.ok() && marked && fits ? size : 0;
}

uint64_t btf_size_at(const LinuxKernel& kernel, GuestVirtual address) {
  std::array<std::byte, kOldestBtfHeaderSize> header{};
  return kernel.read(address, header) ? btf_size(ByteReader(header)) : 0;
}

// BPF programs that are built into the kernel have small BTF of their own, so the largest is the
// kernel's.
std::optional<GuestVirtual> scan_for_btf(const LinuxKernel& kernel) {
  std::optional<GuestVirtual> best;
  uint64_t best_size = 0;
  for (const GuestVirtual candidate : search_kernel_data(kernel, "\x9f\xeb")) {
    if (const uint64_t size = btf_size_at(kernel, candidate); size > best_size) {
      best = candidate;
      best_size = size;
    }
  }
  return best;
}

std::optional<GuestVirtual> locate_btf(const LinuxKernel& kernel) {
  for (const char* symbol : {"__start_BTF", "_binary__btf_vmlinux_bin_start"}) {
    if (const auto address = kernel.address_of(symbol)) return address;
  }
  // Where kallsyms names data, it would have named this.
  if (kernel.address_of("init_task")) return std::nullopt;
  return scan_for_btf(kernel);
}

BtfHandle load_btf(const LinuxKernel& kernel) {
  const auto address = locate_btf(kernel);
  if (!address) fail("its kernel has no BTF (CONFIG_DEBUG_INFO_BTF)");
  const ScratchBytes room(btf_size_at(kernel, *address));
  const MutableBytes bytes = room.bytes();
  BtfHandle types;
  if (!bytes.empty() && kernel.read(*address, bytes)) {
    libbpf_set_print(nullptr);  // its complaints would quote the guest on the terminal
    types.reset(btf__new(bytes.data(), static_cast<uint32_t>(bytes.size())));
  }
  // Nothing here tells the two apart: a guest clears its RAM before its old kernel is seen to end.
  if (!types) fail("its kernel's BTF is damaged, or a reboot has just overwritten it");
  btf__set_pointer_size(types.get(), kernel.word_size);
  return types;
}

std::string_view name_at(const btf* types, uint32_t offset) {
  const char* const name = btf__name_by_offset(types, offset);
  return name != nullptr ? std::string_view(name, strnlen(name, kMaxTypeNameSize)) : "";
}

// The struct or union behind any typedefs and qualifiers.
const btf_type* composite(const btf* types, uint32_t id) {
  for (int depth = 0; depth < kMaxNesting; ++depth) {
    const btf_type* const type = btf__type_by_id(types, id);
    if (type == nullptr || btf_is_composite(type)) return type;
    if (!btf_is_mod(type) && !btf_is_typedef(type)) break;
    id = type->type;
  }
  return nullptr;
}

struct Member {
  uint64_t offset = 0;
  uint32_t type = 0;
};

// Looks into anonymous members too. `steps` bounds a search of types that contain themselves.
std::optional<Member> find_member(const btf* types, const btf_type* parent, std::string_view name,
                                  int depth, int& steps) {
  if (parent == nullptr || depth > kMaxNesting) return std::nullopt;
  for (uint32_t i = 0; i < btf_vlen(parent) && ++steps < kMaxMembersSearched; ++i) {
    if (btf_member_bitfield_size(parent, i) != 0) continue;
    const btf_member& member = btf_members(parent)[i];
    const uint64_t offset = btf_member_bit_offset(parent, i) / 8;
    const std::string_view member_name = name_at(types, member.name_off);
    if (member_name == name) return Member{offset, member.type};
    if (!member_name.empty()) continue;
    const auto inner = find_member(types, composite(types, member.type), name, depth + 1, steps);
    if (inner) return Member{offset + inner->offset, inner->type};
  }
  return std::nullopt;
}

}  // namespace

// Few names are ever asked for, so going through a list for each is cheaper than hashing all.
class TypeIndex {
 public:
  // `base` are the kernel's, when `types` are a module's.
  explicit TypeIndex(BtfHandle types, BtfHandle base = {})
      : base_(std::move(base)), types_(std::move(types)) {
    const uint32_t count = btf__type_cnt(types_.get());
    for (uint32_t id = 1; id < count; ++id) add(btf__type_by_id(types_.get(), id));
  }

  const btf* types() const { return types_.get(); }
  const btf_type* per_cpu_section() const { return per_cpu_section_; }

  const btf_type* find_struct(std::string_view name) const {
    return find(structs_, name).value_or(nullptr);
  }
  std::optional<int64_t> find_enumerator(std::string_view name) const {
    return find(enumerators_, name);
  }

 private:
  // The first letters are also kept apart, for memchr to search.
  template <typename T>
  struct List {
    std::string initials;
    std::vector<std::pair<const char*, T>> entries;
  };

  template <typename T>
  static std::optional<T> find(const List<T>& list, std::string_view name) {
    if (name.empty()) return std::nullopt;
    for (size_t index = list.initials.find(name.front()); index != std::string::npos;
         index = list.initials.find(name.front(), index + 1)) {
      const auto& [known, value] = list.entries[index];
      if (strncmp(known, name.data(), name.size()) == 0 && known[name.size()] == '\0') return value;
    }
    return std::nullopt;
  }

  template <typename T>
  void add(List<T>& list, uint32_t name_offset, std::type_identity_t<T> value) {
    const char* const name = btf__name_by_offset(types(), name_offset);
    if (name == nullptr || *name == '\0') return;
    list.initials += *name;
    list.entries.emplace_back(name, value);
  }

  void add(const btf_type* type) {
    if (btf_is_composite(type) && type->size <= KernelTypes::kMaxStructSize) {
      add(structs_, type->name_off, type);
    } else if (btf_is_datasec(type) && name_at(types(), type->name_off) == ".data..percpu") {
      per_cpu_section_ = type;
    } else if (btf_is_enum(type)) {
      for (const auto& item : std::span(btf_enum(type), btf_vlen(type))) {
        add(enumerators_, item.name_off, item.val);
      }
    } else if (btf_is_enum64(type)) {
      for (const auto& item : std::span(btf_enum64(type), btf_vlen(type))) {
        add(enumerators_, item.name_off, static_cast<int64_t>(btf_enum64_value(&item)));
      }
    }
  }

  BtfHandle base_;
  BtfHandle types_;
  const btf_type* per_cpu_section_ = nullptr;
  List<const btf_type*> structs_;
  List<int64_t> enumerators_;
};

KernelTypes::KernelTypes(const LinuxKernel& kernel) : index_(kernel.types_in_use.lock()) {
  if (!index_) kernel.types_in_use = index_ = std::make_shared<TypeIndex>(load_btf(kernel));
}

KernelTypes::KernelTypes(const std::string& folder, const std::string& module) {
  libbpf_set_print(nullptr);
  BtfHandle kernel(btf__parse_raw((folder + "/vmlinux").c_str()));
  if (!kernel) fail("this kernel has no BTF (CONFIG_DEBUG_INFO_BTF)");
  // A module that is built in has no file.
  BtfHandle split(btf__parse_raw_split((folder + "/" + module).c_str(), kernel.get()));
  index_ = split ? std::make_shared<TypeIndex>(std::move(split), std::move(kernel))
                 : std::make_shared<TypeIndex>(std::move(kernel));
}

std::optional<KernelField> KernelTypes::find_field(std::string_view structure,
                                                   std::string_view path) const {
  const btf* const types = index_->types();
  const btf_type* const outer = index_->find_struct(structure);
  if (outer == nullptr) return std::nullopt;
  Member found;
  int steps = 0;
  for (const btf_type* parent = outer; !path.empty(); parent = composite(types, found.type)) {
    const auto member = find_member(types, parent, take_until(path, '.'), 0, steps);
    if (!member) return std::nullopt;
    found = {found.offset + member->offset, member->type};
  }
  const int64_t size = btf__resolve_size(types, found.type);
  if (size < 0 || found.offset + static_cast<uint64_t>(size) > outer->size) return std::nullopt;
  return KernelField{static_cast<uint32_t>(found.offset), static_cast<uint32_t>(size)};
}

std::optional<uint32_t> KernelTypes::find_size(std::string_view structure) const {
  const btf_type* const type = index_->find_struct(structure);
  return type != nullptr ? std::optional(type->size) : std::nullopt;
}

std::optional<int64_t> KernelTypes::find_enumerator(std::string_view name) const {
  return index_->find_enumerator(name);
}

std::optional<GuestVirtual> KernelTypes::find_per_cpu_variable(std::string_view name) const {
  const btf* const types = index_->types();
  const btf_type* const section = index_->per_cpu_section();
  if (section == nullptr) return std::nullopt;
  for (const btf_var_secinfo& place : std::span(btf_var_secinfos(section), btf_vlen(section))) {
    const btf_type* const variable = btf__type_by_id(types, place.type);
    if (variable != nullptr && name_at(types, variable->name_off) == name) {
      return GuestVirtual(place.offset);
    }
  }
  return std::nullopt;
}

KernelField KernelTypes::any_field(std::string_view structure,
                                   std::initializer_list<std::string_view> paths) const {
  for (const std::string_view path : paths) {
    if (const auto found = find_field(structure, path)) return *found;
  }
  return {};
}

KernelField KernelTypes::field(std::string_view structure, std::string_view path) const {
  const auto found = find_field(structure, path);
  if (!found) fail("its kernel's BTF has no member {} in struct {}", path, structure);
  return *found;
}

uint32_t KernelTypes::size(std::string_view structure) const {
  const auto found = find_size(structure);
  if (!found) fail("its kernel's BTF has no struct {}", structure);
  return *found;
}

int64_t KernelTypes::enumerator(std::string_view name) const {
  const auto found = find_enumerator(name);
  if (!found) fail("its kernel's BTF has no constant {}", name);
  return *found;
}

}  // namespace kvmprof::guest
