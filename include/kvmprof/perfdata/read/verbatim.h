// Records as they lie in the input, for those who show more of them than their effect.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>

#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::perfdata {

// A record of this type carries the copy of another, and comes just ahead of it. No file has one.
// The copies of tools' records, extensions among them, count as having no time.
constexpr auto kVerbatimType = RecordType{UINT32_MAX};

struct ReadSettings {
  std::function<bool(RecordType)> wants_verbatim;  // without it, no record is copied
  bool keeps_file_order = false;
};

// Points into its carrier.
struct VerbatimRecord {
  Record record;
  Bytes bytes;  // with the header
  // Where perf says that it lies. A compressed record gives its place to all that it holds, and
  // the pipe format goes by the name "pipe" and counts from the end of its header.
  std::string_view file;
  uint64_t offset = 0;
  SampleId id;  // of the kernel's records other than samples
};

VerbatimRecord open_verbatim(const Record& carrier, const Metadata& metadata);

// What one record of an extension says of itself.
struct ExtensionLabel {
  uint16_t kind = 0;
  std::string_view name;  // empty for a kind that we do not know
  uint64_t time = 0;
  bool continues = false;
};

// Nothing for a record of type 65 that is not ours.
std::optional<ExtensionLabel> label_of_extension(const Record& record, std::endian order);

}  // namespace kvmprof::perfdata
