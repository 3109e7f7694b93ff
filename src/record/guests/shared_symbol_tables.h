#pragma once

#include <map>
#include <memory>

#include "kvmprof/base/address.h"

#include "collect/record_sink.h"

namespace kvmprof::record {

// Keeps and writes the symbols of guests' kernels and modules once, however many guests run them.
// Tables are matched by their text, never by a build id, which a guest can choose.
class SharedSymbolTables {
 public:
  explicit SharedSymbolTables(RecordSink& sink) : sink_(sink) {}

  // Replaces the symbols of code that a watcher has found by the number of their table.
  void share(perfdata::GuestCode& code);
  // For code in `range` that has ended before `now`. A table ends with its last user.
  void release(int32_t machine, AddressRange range, uint64_t now);

  // Null when the code has no symbols.
  std::shared_ptr<const std::string> text_of(const perfdata::GuestCode& code) const;

 private:
  struct Table {
    std::shared_ptr<const std::string> text;
    size_t users = 0;
  };
  struct Use {
    AddressRange range;
    uint64_t table = 0;
  };

  RecordSink& sink_;
  std::map<uint64_t, Table> tables_;
  // By the text in `tables_`. Texts of megabytes are quicker to compare than to hash.
  std::map<std::string_view, uint64_t> numbers_;
  std::multimap<int32_t, Use> uses_;  // by machine
  uint64_t last_number_ = 0;
};

}  // namespace kvmprof::record
