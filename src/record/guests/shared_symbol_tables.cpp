#include "guests/shared_symbol_tables.h"

namespace kvmprof::record {

void SharedSymbolTables::share(perfdata::GuestCode& code) {
  std::string kallsyms = std::exchange(code.kallsyms, {});
  if (kallsyms.empty()) return;
  if (const auto known = numbers_.find(kallsyms); known != numbers_.end()) {
    code.table = known->second;
  } else {
    code.table = ++last_number_;
    sink_.write_extension(perfdata::GuestSymbolTable{code.table, kallsyms});
    const auto text = std::make_shared<const std::string>(std::move(kallsyms));
    tables_[code.table].text = text;
    numbers_.emplace(*text, code.table);
  }
  ++tables_[code.table].users;
  uses_.emplace(code.machine, Use{{code.start, code.end}, code.table});
}

void SharedSymbolTables::release(int32_t machine, AddressRange range, uint64_t now) {
  for (auto [use, end] = uses_.equal_range(machine); use != end;) {
    if (!use->second.range.overlaps(range)) {
      ++use;
      continue;
    }
    const auto table = tables_.find(use->second.table);
    use = uses_.erase(use);
    if (--table->second.users > 0) continue;
    sink_.write_extension(perfdata::GuestSymbolTable{.number = table->first}, now);
    numbers_.erase(*table->second.text);
    tables_.erase(table);
  }
}

std::shared_ptr<const std::string> SharedSymbolTables::text_of(
    const perfdata::GuestCode& code) const {
  const auto found = tables_.find(code.table);
  return found == tables_.end() ? nullptr : found->second.text;
}

}  // namespace kvmprof::record
