// libdw checks its reads, but not its work: one instruction that names register 100,000,000 makes
// it clear 1.6 GB, and each DW_CFA_remember_state copies that. So entries beyond all reason are
// overwritten, in libdw's private copy, with instructions that it rejects at once.
#pragma once

#include <libelf.h>

#include <cstdint>
#include <vector>

namespace kvmprof::unwind {

// Gives, for each byte of the section, whether an entry that was looked over starts there.
std::vector<bool> limit_entries(Elf* elf, Elf_Data& section, bool is_eh_frame);

// Switches off the search table of an .eh_frame_hdr that leads anywhere but to those entries.
// `distance` is the address of .eh_frame_hdr less that of .eh_frame.
void limit_search_table(Elf_Data& header, uint64_t distance, const std::vector<bool>& entry_starts);

}  // namespace kvmprof::unwind
