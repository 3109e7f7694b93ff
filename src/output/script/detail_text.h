#pragma once

#include "kvmprof/output/script/script_fields.h"

#include "script/branch_text.h"

namespace kvmprof::output {

// What `script` prints of a sample's memory access, registers and branches. perf has these fields
// in three places of a line.
class DetailText {
 public:
  static constexpr Fields kOwnFields = {
      Field::DataSrc,    Field::Weight,       Field::InsLat,         Field::RetireLat,
      Field::Iregs,      Field::Uregs,        Field::Brstack,        Field::Brstacksym,
      Field::Brstackoff, Field::Brstackinsn,  Field::Brstackinsnlen, Field::Brstackdisasm,
      Field::PhysAddr,   Field::DataPageSize, Field::CodePageSize};

  DetailText(resolve::SymbolStore& store, size_t max_blocks, TextBuffer& out)
      : metadata_(store.metadata()), branches_(store, max_blocks, out), out_(out) {}

  void put_before_code(Fields fields, const perfdata::Sample& sample);
  void put_after_code(Fields fields, const resolve::ResolvedSample& sample);
  void put_at_end(Fields fields, const resolve::ResolvedSample& sample);

 private:
  void put_registers(uint64_t abi, uint64_t mask, ByteReader values);

  const perfdata::Metadata& metadata_;
  BranchText branches_;
  TextBuffer& out_;
  size_t widest_access_ = 0;  // so far
};

}  // namespace kvmprof::output
