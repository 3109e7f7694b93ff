#include "x86/known_devices.h"

#include <array>
#include <span>

#include <fmt/format.h>

namespace kvmprof::analysis {
namespace {

struct NamedNumbers {
  uint64_t first;
  uint64_t last;
  std::string_view name;
};

// By their MSR less 0x800, which is their offset in memory divided by 16.
constexpr auto kApicRegisters = std::to_array<NamedNumbers>({
    {0x02, 0x02, "ID"},
    {0x03, 0x03, "version"},
    {0x08, 0x08, "TPR"},
    {0x0a, 0x0a, "PPR"},
    {0x0b, 0x0b, "EOI"},
    {0x0d, 0x0d, "LDR"},
    {0x0e, 0x0e, "DFR"},
    {0x0f, 0x0f, "spurious vector"},
    {0x10, 0x17, "ISR"},
    {0x18, 0x1f, "TMR"},
    {0x20, 0x27, "IRR"},
    {0x28, 0x28, "error status"},
    {0x2f, 0x2f, "LVT CMCI"},
    {0x30, 0x31, "ICR"},
    {0x32, 0x32, "LVT timer"},
    {0x33, 0x33, "LVT thermal"},
    {0x34, 0x34, "LVT counters"},
    {0x35, 0x35, "LVT LINT0"},
    {0x36, 0x36, "LVT LINT1"},
    {0x37, 0x37, "LVT error"},
    {0x38, 0x38, "timer initial count"},
    {0x39, 0x39, "timer current count"},
    {0x3e, 0x3e, "timer divider"},
    {0x3f, 0x3f, "self IPI"},
});

// Mostly as Linux calls them, less "MSR_" and "IA32_".
constexpr auto kMsrs = std::to_array<NamedNumbers>({
    {0x10, 0x10, "TSC"},
    {0x11, 0x11, "KVM_WALL_CLOCK"},
    {0x12, 0x12, "KVM_SYSTEM_TIME"},
    {0x1b, 0x1b, "APICBASE"},
    {0x34, 0x34, "SMI_COUNT"},
    {0x3a, 0x3a, "FEAT_CTL"},
    {0x3b, 0x3b, "TSC_ADJUST"},
    {0x48, 0x48, "SPEC_CTRL"},
    {0x49, 0x49, "PRED_CMD"},
    {0x8b, 0x8b, "UCODE_REV"},
    {0xc1, 0xc8, "PERFCTR"},
    {0xe1, 0xe1, "UMWAIT_CONTROL"},
    {0xe7, 0xe7, "MPERF"},
    {0xe8, 0xe8, "APERF"},
    {0x10a, 0x10a, "ARCH_CAPABILITIES"},
    {0x10b, 0x10b, "FLUSH_CMD"},
    {0x122, 0x122, "TSX_CTRL"},
    {0x140, 0x140, "MISC_FEATURES_ENABLES"},
    {0x174, 0x176, "SYSENTER"},
    {0x179, 0x179, "MCG_CAP"},
    {0x17a, 0x17a, "MCG_STATUS"},
    {0x186, 0x18d, "PERFEVTSEL"},
    {0x1a0, 0x1a0, "MISC_ENABLE"},
    {0x1c4, 0x1c4, "XFD"},
    {0x1d9, 0x1d9, "DEBUGCTL"},
    {0x200, 0x26f, "MTRR"},
    {0x277, 0x277, "PAT"},
    {0x2ff, 0x2ff, "MTRR"},
    {0x309, 0x30c, "CORE_PERF_FIXED_CTR"},
    {0x38d, 0x38d, "CORE_PERF_FIXED_CTR_CTRL"},
    {0x38e, 0x38e, "CORE_PERF_GLOBAL_STATUS"},
    {0x38f, 0x38f, "CORE_PERF_GLOBAL_CTRL"},
    {0x390, 0x390, "CORE_PERF_GLOBAL_OVF_CTRL"},
    {0x3f1, 0x3f1, "PEBS_ENABLE"},
    {0x400, 0x47f, "machine check bank"},
    {0x4c1, 0x4c8, "PMC"},
    {0x6e0, 0x6e0, "TSC_DEADLINE"},
    {0xda0, 0xda0, "XSS"},
    {0x40000002, 0x40000002, "HV_VP_INDEX"},
    {0x40000010, 0x40000010, "HV_VP_RUNTIME"},
    {0x40000020, 0x40000020, "HV_TIME_REF_COUNT"},
    {0x40000070, 0x40000070, "HV_EOI"},
    {0x40000071, 0x40000071, "HV_ICR"},
    {0x40000072, 0x40000072, "HV_TPR"},
    {0x40000084, 0x40000084, "HV_EOM"},
    {0x40000090, 0x4000009f, "HV_SINT"},
    {0x400000b0, 0x400000b7, "HV_STIMER"},
    {0x400000f0, 0x400000f0, "HV_GUEST_IDLE"},
    {0x4b564d00, 0x4b564d00, "KVM_WALL_CLOCK_NEW"},
    {0x4b564d01, 0x4b564d01, "KVM_SYSTEM_TIME_NEW"},
    {0x4b564d02, 0x4b564d02, "KVM_ASYNC_PF_EN"},
    {0x4b564d03, 0x4b564d03, "KVM_STEAL_TIME"},
    {0x4b564d04, 0x4b564d04, "KVM_PV_EOI_EN"},
    {0x4b564d05, 0x4b564d05, "KVM_POLL_CONTROL"},
    {0x4b564d06, 0x4b564d06, "KVM_ASYNC_PF_INT"},
    {0x4b564d07, 0x4b564d07, "KVM_ASYNC_PF_ACK"},
    {0x4b564d08, 0x4b564d08, "KVM_MIGRATION_CONTROL"},
    {0xc0000080, 0xc0000080, "EFER"},
    {0xc0000081, 0xc0000081, "STAR"},
    {0xc0000082, 0xc0000082, "LSTAR"},
    {0xc0000100, 0xc0000100, "FS_BASE"},
    {0xc0000101, 0xc0000101, "GS_BASE"},
    {0xc0000102, 0xc0000102, "KERNEL_GS_BASE"},
    {0xc0000103, 0xc0000103, "TSC_AUX"},
    {0xc0010000, 0xc0010003, "K7_EVNTSEL"},
    {0xc0010004, 0xc0010007, "K7_PERFCTR"},
    {0xc0010015, 0xc0010015, "K7_HWCR"},
    {0xc001011f, 0xc001011f, "AMD64_VIRT_SPEC_CTRL"},
    {0xc0010200, 0xc001020b, "F15H_PERF"},
});

constexpr auto kEmulatedPorts = std::to_array<NamedNumbers>({
    {0x20, 0x21, "PIC"},
    {0x40, 0x43, "PIT"},
    {0x61, 0x61, "PIT"},
    {0xa0, 0xa1, "PIC"},
    {0x4d0, 0x4d1, "PIC"},
});

constexpr NamedNumbers kIoApic{0xfec0'0000, 0xfec0'00ff, "IOAPIC"};
constexpr NamedNumbers kApicInMemory{0xfee0'0000, 0xfee0'0fff, "APIC"};
constexpr NamedNumbers kApicInMsrs{0x800, 0x8ff, "x2APIC"};

std::string_view name_among(std::span<const NamedNumbers> table, uint64_t number) {
  for (const auto& [first, last, name] : table) {
    if (first <= number && number <= last) return name;
  }
  return {};
}

}  // namespace

std::string register_name(const GuestAccess& access) {
  if (access.kind == KvmEventKind::Port) return {};
  const bool is_msr = access.kind == KvmEventKind::Msr;
  const NamedNumbers& apic = is_msr ? kApicInMsrs : kApicInMemory;
  if (name_among({&apic, 1}, access.address).empty()) {
    return std::string(is_msr ? name_among(kMsrs, access.address) : "");
  }
  const uint64_t number = (access.address - apic.first) / (is_msr ? 1 : 16);
  const std::string_view name = name_among(kApicRegisters, number);
  return name.empty() ? std::string(apic.name) : fmt::format("{} {}", apic.name, name);
}

std::string_view emulated_chip(const GuestAccess& access) {
  if (access.kind == KvmEventKind::Port) return name_among(kEmulatedPorts, access.address);
  return access.kind == KvmEventKind::Mmio ? name_among({&kIoApic, 1}, access.address) : "";
}

}  // namespace kvmprof::analysis
