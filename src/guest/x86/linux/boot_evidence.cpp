#include "x86/linux/boot_evidence.h"

#include <algorithm>
#include <array>

#include "kvmprof/guest/x86/linux/trampoline.h"

#include "memory/touched_memory.h"

namespace kvmprof::guest {
namespace {

// The firmware's part of RAM, but for the warm-reset vector, which Linux sets while it starts a
// CPU.
constexpr std::array kFirmwareMemory{Range{GuestPhysical(0), GuestPhysical(0x467)},
                                     Range{GuestPhysical(0x46b), kFirmwareEnd}};

// Each kernel puts the code that starts other CPUs, the trampoline, in the same place below 1 MiB,
// with or without other CPUs. These are the bytes in it that are this kernel's alone.
std::vector<ByteBuffer> trampoline_marks(const LinuxKernel& kernel) {
  std::vector<ByteBuffer> marks;
  if (const auto start = kernel.address_of("secondary_startup_64")) {
    // The start address follows the virtual offset, and the last top-level entry the physical one.
    marks.resize(2);
    ByteWriter(marks[0]).u64(start->value);
    uint64_t entry = 0;
    kernel.memory->read(kernel.tables.root + kGuestPageSize - sizeof entry,
                        mutable_bytes_of(entry));
    ByteWriter(marks[1]).u64(entry);
  } else if (const auto start_32 = kernel.address_of("startup_32_smp")) {
    const auto place = translate(*kernel.memory, kernel.tables, *start_32);
    ByteWriter header(marks.emplace_back());
    header.u32(place ? static_cast<uint32_t>(place->address.value) : 0);
    header.u16(0);
    header.u16(kBootGdtLimit);
  }
  return marks;
}

std::optional<GuestPhysical> find_mark(const PhysicalMemory& memory,
                                       std::span<const Range<GuestPhysical>> parts, Bytes mark) {
  for (const auto& part : parts) {
    ByteBuffer bytes(part.size());
    if (!memory.read(part.start, bytes)) continue;
    const size_t at = as_text(bytes).rfind(as_text(mark));
    if (at != std::string_view::npos) return part.start + at;
  }
  return std::nullopt;
}

std::optional<GuestVirtual> page_fault_handler(const PhysicalMemory& memory,
                                               const VcpuState& vcpu) {
  constexpr uint64_t kPageFault = 14;
  ByteBuffer bytes(vcpu.long_mode ? 16 : 8);
  const GuestVirtual address(vcpu.idt_base + (kPageFault * bytes.size()));
  if (!read_virtual(memory, PageTables::of(vcpu), address, bytes)) return std::nullopt;
  const ByteReader gate(bytes);
  return GuestVirtual(uint64_t{gate.at(0).u16()} | uint64_t{gate.at(6).u16()} << 16 |
                      uint64_t{gate.at(8).u32()} << 32);
}

}  // namespace

std::optional<MemoryFingerprint> fingerprint_of_boot(const LinuxKernel& kernel) {
  const PhysicalMemory& memory = *kernel.memory;
  const PhysicalRanges low_memory = memory.touched(kLowMemory);
  MemoryFingerprint fingerprint;
  for (const Range<GuestPhysical>& area : kFirmwareMemory) {
    for (const auto& part : memory.touched(area)) fingerprint.remember(memory, part);
  }
  for (const ByteBuffer& mark : trampoline_marks(kernel)) {
    const auto place = find_mark(memory, low_memory, mark);
    if (!place) return std::nullopt;
    fingerprint.expect(*place, mark);
  }
  return fingerprint;
}

bool firmware_leaves_trace(const PhysicalMemory& memory) {
  constexpr GuestPhysical kBiosTicks(0x46c);
  return ByteReader(TouchedMemory(memory).copy({kBiosTicks, kBiosTicks + 4})).u32() != 0;
}

// The gates and the entry code are mapped even in the user's half of isolated page tables.
bool vcpu_runs_kernel(const VcpuState& vcpu, const LinuxKernel& kernel) {
  const auto handler = page_fault_handler(*kernel.memory, vcpu);
  if (!handler || !kernel.text.contains(*handler)) return false;
  const auto by_vcpu = translate(*kernel.memory, PageTables::of(vcpu), *handler);
  const auto by_kernel = translate(*kernel.memory, kernel.tables, *handler);
  return by_vcpu && by_kernel && by_vcpu->address == by_kernel->address;
}

}  // namespace kvmprof::guest
