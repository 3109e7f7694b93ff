// perf's words for a sampled memory access.
#pragma once

#include <cstdint>
#include <string>

namespace kvmprof::analysis {

// Each takes Sample::data_source, which is the kernel's perf_mem_data_src.
std::string describe_operation(uint64_t data_source);
std::string describe_level(uint64_t data_source);
std::string describe_snoop(uint64_t data_source);
std::string describe_tlb(uint64_t data_source);
std::string describe_lock(uint64_t data_source);
std::string describe_blocking(uint64_t data_source);

// "4K", or "N/A" for zero.
std::string describe_page_size(uint64_t bytes);

}  // namespace kvmprof::analysis
