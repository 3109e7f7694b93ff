#include "x86/linux/kernel_variables.h"

#include <algorithm>

#include "kvmprof/base/error.h"

namespace kvmprof::guest {
namespace {

// Where the first `size` bytes of a function may load a word from, in their order. Instructions are
// not decoded, so some of these may be no loads at all.
std::vector<GuestVirtual> loaded_addresses(const LinuxKernel& kernel, std::string_view function,
                                           size_t size) {
  const auto start = kernel.address_of(function);
  ByteBuffer code(size);
  if (!start || !kernel.read(*start, code)) return {};

  std::vector<GuestVirtual> addresses;
  for (size_t at = 0; at < size; ++at) {
    ByteReader instruction = ByteReader(code).at(at);
    const uint8_t opcode = instruction.u8();
    const bool wide = kernel.word_size == 8;
    // mov disp32, %reg, or the short form for %eax that 32-bit code has
    const bool is_load =
        (opcode == 0x8b && (instruction.u8() & 0xc7) == 0x05) || (opcode == 0xa1 && !wide);
    const int32_t operand = instruction.i32();
    if (!is_load || !instruction.ok()) continue;
    addresses.push_back(wide ? *start + instruction.position() + static_cast<uint64_t>(operand)
                             : GuestVirtual(static_cast<uint32_t>(operand)));
  }
  return addresses;
}

bool is_list_head(const LinuxKernel& kernel, GuestVirtual address) {
  const auto next = kernel.read_word(address);
  return next && kernel.read_word(GuestVirtual(*next) + kernel.word_size) == address.value;
}

}  // namespace

std::optional<GuestVirtual> find_jiffies(const LinuxKernel& kernel) {
  if (const auto address = kernel.address_of("jiffies")) return address;
  // The clock source jiffies_read() does nothing but load jiffies.
  const auto loads = loaded_addresses(kernel, "jiffies_read", 32);
  return loads.empty() ? std::nullopt : std::optional(loads.front());
}

std::optional<GuestVirtual> find_module_list(const LinuxKernel& kernel) {
  if (const auto address = kernel.address_of("modules")) return address;
  // module_get_kallsym() begins by walking the list of modules, and knows no other list.
  for (const GuestVirtual address : loaded_addresses(kernel, "module_get_kallsym", 160)) {
    if (is_list_head(kernel, address)) return address;
  }
  return std::nullopt;
}

// Data lies between the text and the init text.
std::vector<GuestVirtual> search_kernel_data(const LinuxKernel& kernel, std::string_view bytes) {
  constexpr uint64_t kMaxData = 64 << 20;
  constexpr size_t kMaxPlaces = 4096;
  const Range<GuestVirtual> data{kernel.text.end,
                                 std::min(kernel.address_of("_sinittext").value_or(GuestVirtual()),
                                          kernel.text.end + kMaxData)};
  std::vector<GuestVirtual> places;
  ByteBuffer page;
  for (GuestVirtual next = data.start; data.contains(next); next = next + page.size()) {
    const auto place = translate(*kernel.memory, kernel.tables, next);
    page.resize(std::min(place ? place->contiguous : kGuestPageSize - (next.value % kGuestPageSize),
                         data.end - next));
    if (!place || !kernel.memory->read(place->address, page)) continue;
    const std::string_view text = as_text(page);
    for (size_t at = text.find(bytes); at != std::string_view::npos;
         at = text.find(bytes, at + 1)) {
      if (places.size() == kMaxPlaces) return places;
      places.push_back(next + at);
    }
  }
  return places;
}

PerCpuLayout::PerCpuLayout(const LinuxKernel& kernel, const KernelTypes& types) {
  // From Linux 6.15 on kallsyms and BTF count from different places, so they must not be mixed.
  const bool has_symbols = kernel.address_of("gdt_page").has_value();
  const auto find = [&](std::string_view name) {
    return has_symbols ? kernel.address_of(name) : types.find_per_cpu_variable(name);
  };
  const auto gdt_page = find("gdt_page");
  auto current = find("current_task");
  if (const auto hot = find("pcpu_hot"); hot && !current) {  // Linux 6.2 (e57ef2ed97c1) to 6.14
    current = *hot + types.field("pcpu_hot", "current_task").offset;
  }
  if (!gdt_page || !current) {
    fail(
        "neither its kallsyms (CONFIG_KALLSYMS_ALL) nor its BTF has the per-CPU variable for the "
        "current task");
  }
  gdt = *gdt_page;
  current_task = *current;
}

}  // namespace kvmprof::guest
