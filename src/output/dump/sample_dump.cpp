#include "dump/sample_dump.h"

#include <linux/perf_event.h>

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

#include "kvmprof/analysis/details/access_words.h"
#include "kvmprof/base/choices.h"
#include "kvmprof/base/text.h"
#include "kvmprof/perfdata/format/branch_flags.h"

#include "dump/record_text.h"
#include "dump/register_name.h"

namespace kvmprof::output {
namespace {

// Newer than the kernel headers of some systems that we build on.
constexpr uint64_t kReadsLost = 1 << 4;

std::vector<uint64_t> words_in(ByteReader in) {
  std::vector<uint64_t> words(in.remaining() / 8);
  for (uint64_t& word : words) word = in.u64();
  return words;
}

void dump_addresses(std::string_view title, std::span<const uint64_t> addresses, TextBuffer& out) {
  out.print("... {}: nr:{}\n", title, addresses.size());
  for (size_t index = 0; index < addresses.size(); ++index)
    out.print("..... {:2}: {:016x}\n", index, addresses[index]);
}

// Where the latest call went, and where each one came from.
std::vector<uint64_t> calls_in_branches(const perfdata::Sample& sample,
                                        const perfdata::Attr& attr) {
  std::vector<uint64_t> calls;
  for (perfdata::BranchCursor cursor(sample, attr); const auto branch = cursor.next();) {
    if (calls.empty()) calls.push_back(branch->to);
    calls.push_back(branch->from);
  }
  return calls;
}

void dump_chains(const perfdata::Sample& sample, const perfdata::Attr& attr, TextBuffer& out) {
  const std::vector<uint64_t> chain = words_in(sample.callchain);
  const auto user = std::ranges::find(chain, PERF_CONTEXT_USER);
  if (perfdata::has_branch_call_stack(attr) && user != chain.end()) {
    std::vector<uint64_t> joined = calls_in_branches(sample, attr);
    if (!joined.empty()) {
      joined.insert(joined.begin(), chain.begin(), user + 1);
      dump_addresses("LBR call chain", joined, out);
    }
  }
  dump_addresses("FP chain", chain, out);
}

void dump_branches(const perfdata::Sample& sample, const perfdata::Attr& attr, TextBuffer& out) {
  if (perfdata::has_branch_call_stack(attr)) {
    const std::vector<uint64_t> calls = calls_in_branches(sample, attr);
    // perf counts the function that runs, even when no call tells which that is.
    return calls.empty() ? out.put("... branch callstack: nr:1\n")
                         : dump_addresses("branch callstack", calls, out);
  }
  out.print("... branch stack: nr:{}\n", sample.branch_stack.at(0).u64());
  size_t index = 0;
  for (perfdata::BranchCursor cursor(sample, attr); const auto branch = cursor.next(); ++index) {
    const uint64_t flags = branch->flags;
    const auto mark = [&](int bit, char letter) { return (flags >> bit & 1) != 0 ? letter : ' '; };
    out.print("..... {:2}: {:016x} -> {:016x} {} cycles {}{}{}{} {:x} {}\n", index, branch->from,
              branch->to, flags >> 4 & UINT16_MAX, mark(0, 'M'), mark(1, 'P'), mark(3, 'A'),
              mark(2, 'T'), flags >> 33,
              perfdata::kBranchKinds[perfdata::BranchFlags{flags}.kind()]);
  }
}

void dump_registers(std::string_view kind, uint64_t abi, uint64_t mask, ByteReader values,
                    std::string_view arch, TextBuffer& out) {
  if (abi == PERF_SAMPLE_REGS_ABI_NONE) return;
  out.print("... {} regs: mask {:#x} ABI {}\n", kind, mask,
            abi == PERF_SAMPLE_REGS_ABI_32   ? "32-bit"
            : abi == PERF_SAMPLE_REGS_ABI_64 ? "64-bit"
                                             : "unknown");
  for (; mask != 0; mask &= mask - 1) {
    const auto number = static_cast<size_t>(std::countr_zero(mask));
    out.print(".... {:5} 0x{:016x}\n", register_name(number, arch), values.u64());
  }
}

// The copy's size follows all fields that the kernel writes before it.
size_t offset_of_user_stack(const perfdata::Sample& sample, perfdata::Attr attr) {
  attr.sample_type &= (PERF_SAMPLE_STACK_USER - 1) | PERF_SAMPLE_IDENTIFIER;
  ByteBuffer start;
  perfdata::encode_sample(sample, attr, start);
  return start.size();
}

void dump_access(const perfdata::Sample& sample, const perfdata::Attr& attr, TextBuffer& out) {
  if (attr.samples(PERF_SAMPLE_WEIGHT_STRUCT)) {
    out.print("... weight: {},{:#x},{:#x}\n", sample.weight, sample.instruction_latency,
              sample.retire_latency);
  } else if (attr.samples(PERF_SAMPLE_WEIGHT)) {
    out.print("... weight: {}\n", sample.weight);
  }
  if (attr.samples(PERF_SAMPLE_DATA_SRC)) out.print(" . data_src: {:#x}\n", sample.data_source);
  if (attr.samples(PERF_SAMPLE_PHYS_ADDR))
    out.print(" .. phys_addr: {:#x}\n", sample.physical_address);
  if (attr.samples(PERF_SAMPLE_DATA_PAGE_SIZE))
    out.print(" .. data page size: {}\n", analysis::describe_page_size(sample.data_page_size));
  if (attr.samples(PERF_SAMPLE_CODE_PAGE_SIZE))
    out.print(" .. code page size: {}\n", analysis::describe_page_size(sample.code_page_size));
  if (attr.samples(PERF_SAMPLE_TRANSACTION))
    out.print("... transaction: {:x}\n", sample.transaction);
}

// A group starts with its size and a lone counter with its value. The times follow either.
void dump_counters(ByteReader in, uint64_t format, TextBuffer& out) {
  const bool is_group = (format & PERF_FORMAT_GROUP) != 0;
  const uint64_t first = in.u64();
  out.put("... sample_read:\n");
  if (format & PERF_FORMAT_TOTAL_TIME_ENABLED) out.print("...... time enabled {:016x}\n", in.u64());
  if (format & PERF_FORMAT_TOTAL_TIME_RUNNING) out.print("...... time running {:016x}\n", in.u64());
  if (is_group) out.print(".... group nr {}\n", first);
  for (uint64_t left = is_group ? first : 1; left > 0 && in.ok(); --left) {
    const uint64_t value = is_group ? in.u64() : first;
    out.print("..... id {:016x}, value {:016x}", format & PERF_FORMAT_ID ? in.u64() : 0, value);
    if (format & kReadsLost) out.print(", lost {}", in.u64());
    out.put('\n');
  }
}

}  // namespace

void dump_sample(const perfdata::Sample& sample, const perfdata::Attr& attr, std::string_view arch,
                 TextBuffer& out) {
  out.print("SAMPLE(IP, {:#x}): {}/{}: {} period: {} addr: {}\n", sample.misc, sample.pid,
            sample.tid, prefixed_hex(sample.ip), sample.period, prefixed_hex(sample.address));
  if (attr.samples(PERF_SAMPLE_CALLCHAIN)) dump_chains(sample, attr, out);
  if (attr.samples(PERF_SAMPLE_BRANCH_STACK)) dump_branches(sample, attr, out);
  dump_registers("user", sample.user_abi, attr.sample_regs_user, sample.user_registers, arch, out);
  dump_registers("intr", sample.interrupt_abi, attr.sample_regs_intr, sample.interrupt_registers,
                 arch, out);
  if (attr.samples(PERF_SAMPLE_STACK_USER)) {
    out.print("... ustack: size {}, offset {:#x}\n", sample.user_stack.size(),
              offset_of_user_stack(sample, attr));
  }
  dump_access(sample, attr, out);
  if (attr.samples(PERF_SAMPLE_READ)) dump_counters(sample.counters, attr.read_format, out);
}

bool dump_read_record(ByteReader body, const perfdata::Event& event, TextBuffer& out) {
  static constexpr auto kParts =
      std::to_array<Choice<uint64_t>>({{"time enabled", PERF_FORMAT_TOTAL_TIME_ENABLED},
                                       {"time running", PERF_FORMAT_TOTAL_TIME_RUNNING},
                                       {"id", PERF_FORMAT_ID},
                                       {"lost", kReadsLost}});
  const uint64_t format = event.attr.read_format;
  const auto [pid, tid] = std::array{body.i32(), body.i32()};
  TextBuffer text;
  text.print("READ: {} {} {} {}\n", pid, tid, printable(event.name), ByteReader(body).u64());
  if (format & PERF_FORMAT_GROUP) {
    dump_counters(body, format, text);
  } else {
    body.u64();
    for (const auto& [name, bit] : kParts) {
      if (format & bit) text.print("... {:12} : {}\n", name, body.u64());
    }
  }
  if (body.ok()) out.put(text.text());
  return body.ok();
}

bool dump_user_half(ByteReader body, const perfdata::VerbatimRecord& verbatim, TextBuffer& out) {
  const uint64_t cookie = body.u64();
  const ByteReader chain(body.array(body.u64(), 8), body.order());
  if (!body.ok()) return false;
  out.print("CALLCHAIN_DEFERRED(IP, {:#x}): {}/{}: {}\n", verbatim.record.misc, verbatim.id.pid,
            verbatim.id.tid, prefixed_hex(cookie));
  dump_addresses("FP chain", words_in(chain), out);
  return true;
}

}  // namespace kvmprof::output
