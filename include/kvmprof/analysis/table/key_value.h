// What a row has in one dimension, for programs: typed and whole, where a column has only text.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include "kvmprof/resolve/merge/origins.h"
#include "kvmprof/resolve/store/symbolizer.h"

namespace kvmprof::analysis {

struct AddressValue {
  uint64_t address = 0;
};

struct SymbolValue {
  std::string name;                 // empty when unknown
  std::optional<uint64_t> address;  // only for code without a name
  perfdata::CpuMode mode = perfdata::CpuMode::Unknown;
  bool inlined = false;
};

// Code that has no line goes by its place in its function.
struct SourceLineValue {
  std::string file;
  uint64_t line_or_offset = 0;
  std::optional<SymbolValue> function;
};

struct ThreadValue {
  int32_t id = 0;
  std::string comm;  // empty when unknown
};

using LabelsValue = std::map<std::string, std::string>;

// std::monostate is for what is unknown, or does not apply. All text is printable.
using KeyValue = std::variant<std::monostate, bool, uint64_t, std::string, AddressValue,
                              SymbolValue, SourceLineValue, ThreadValue, LabelsValue>;

SymbolValue symbol_value(resolve::FunctionId function, resolve::Symbolizer& symbolizer);
// `labels` may be null.
LabelsValue labels_value(const resolve::LabelSet* labels);

}  // namespace kvmprof::analysis
