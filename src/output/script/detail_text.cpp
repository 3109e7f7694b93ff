#include "script/detail_text.h"

#include <bit>

#include "kvmprof/analysis/details/access_words.h"

#include "dump/register_name.h"

namespace kvmprof::output {

void DetailText::put_before_code(Fields fields, const perfdata::Sample& sample) {
  if (fields.has(Field::DataSrc)) {
    using namespace analysis;
    const uint64_t bits = sample.data_source;
    const std::string text =
        fmt::format("{:16x} |OP {}|LVL {}|SNP {}|TLB {}|LCK {}|BLK {}", bits,
                    describe_operation(bits), describe_level(bits), describe_snoop(bits),
                    describe_tlb(bits), describe_lock(bits), describe_blocking(bits));
    widest_access_ = std::max(widest_access_, text.size());
    out_.left(text, widest_access_);
  }
  if (fields.has(Field::Weight)) out_.decimal(sample.weight, 16);
  if (fields.has(Field::InsLat)) out_.decimal(sample.instruction_latency, 16);
  if (fields.has(Field::RetireLat)) out_.decimal(sample.retire_latency, 16);
}

void DetailText::put_after_code(Fields fields, const resolve::ResolvedSample& sample) {
  const perfdata::Attr& attr = metadata_.events[sample.event].attr;
  const perfdata::Sample& own = sample.fields;
  if (fields.has(Field::Iregs))
    put_registers(own.interrupt_abi, attr.sample_regs_intr, own.interrupt_registers);
  if (fields.has(Field::Uregs))
    put_registers(own.user_abi, attr.sample_regs_user, own.user_registers);
  branches_.put_list(fields, sample);
}

void DetailText::put_at_end(Fields fields, const resolve::ResolvedSample& sample) {
  const perfdata::Sample& own = sample.fields;
  branches_.put_instructions(fields, sample);
  if (fields.has(Field::PhysAddr)) out_.hex(own.physical_address, 16);
  if (fields.has(Field::DataPageSize))
    out_.print(" {}", analysis::describe_page_size(own.data_page_size));
  if (fields.has(Field::CodePageSize))
    out_.print(" {}", analysis::describe_page_size(own.code_page_size));
}

void DetailText::put_registers(uint64_t abi, uint64_t mask, ByteReader values) {
  if (abi == 0 || values.at_end()) return;
  out_.print(" ABI:{} ", abi);
  for (; mask != 0; mask &= mask - 1) {
    out_.print("{:>5}:{:#x} ",
               register_name(static_cast<size_t>(std::countr_zero(mask)), metadata_.arch),
               values.u64());
  }
}

}  // namespace kvmprof::output
