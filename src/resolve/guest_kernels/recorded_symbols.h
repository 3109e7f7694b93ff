#pragma once

#include <functional>
#include <map>
#include <memory>

#include "kvmprof/base/lazy.h"
#include "kvmprof/perfdata/extensions/extension.h"

#include "guest_kernels/shelved_bytes.h"
#include "guest_kernels/twin_tables.h"

namespace kvmprof::resolve {

// The symbols that a recording has of its guests' kernels and modules. Until a name is needed, each
// table stays on a shelf as the compressed record that brought it.
class RecordedSymbols {
 public:
  using Load = std::function<symbols::PlacedSymbols()>;

  explicit RecordedSymbols(std::endian order) : order_(order) {}

  // For both, `record` is what the extension was decoded from.
  void apply(const perfdata::GuestSymbolTable& table, const perfdata::Record& record);
  Load loader_of(const perfdata::GuestCode& code, const perfdata::Record& record);

  // Otherwise the code has symbols of its own, or none.
  bool has_table_for(const perfdata::GuestCode& code) const { return tables_.contains(code.table); }
  void forget_unused() { twins_->forget_unused(); }

 private:
  template <typename Kind>
  Load shelve(const perfdata::Record& record);

  std::endian order_;
  std::shared_ptr<Shelf> shelf_ = std::make_shared<Shelf>();
  std::shared_ptr<TwinTables> twins_ = std::make_shared<TwinTables>();
  std::map<uint64_t, std::shared_ptr<const Lazy<symbols::PlacedSymbols>>> tables_;  // by number
};

}  // namespace kvmprof::resolve
