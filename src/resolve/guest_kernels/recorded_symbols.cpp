#include "guest_kernels/recorded_symbols.h"

#include "kvmprof/ksyms/parse/kernel_facts.h"

namespace kvmprof::resolve {

template <typename Kind>
RecordedSymbols::Load RecordedSymbols::shelve(const perfdata::Record& record) {
  return [shelved = std::make_shared<const ShelvedBytes>(shelf_, record.body), order = order_] {
    const ByteBuffer body = shelved->read();
    auto extension =
        perfdata::decode_extension({.type = perfdata::RecordType::Extension, .body = body}, order);
    Kind* const decoded = extension ? std::get_if<Kind>(&*extension) : nullptr;
    return decoded ? ksyms::read_kallsyms_symbols(std::move(decoded->kallsyms))
                   : symbols::PlacedSymbols();
  };
}

void RecordedSymbols::apply(const perfdata::GuestSymbolTable& table,
                            const perfdata::Record& record) {
  tables_.erase(table.number);
  if (table.kallsyms.empty()) return;
  tables_[table.number] =
      std::make_shared<Lazy<symbols::PlacedSymbols>>(shelve<perfdata::GuestSymbolTable>(record));
}

RecordedSymbols::Load RecordedSymbols::loader_of(const perfdata::GuestCode& code,
                                                 const perfdata::Record& record) {
  if (const auto found = tables_.find(code.table); found != tables_.end()) {
    return [table = found->second, shift = code.start - perfdata::GuestSymbolTable::kStart] {
      return symbols::PlacedSymbols{.table = table->get().table, .shift = shift};
    };
  }
  if (code.kallsyms.empty()) return [] { return symbols::PlacedSymbols(); };
  // The first release repeats a kernel's symbols for each guest that runs it.
  return [load = shelve<perfdata::GuestCode>(record), twins = twins_] {
    return twins->share(load().table);
  };
}

}  // namespace kvmprof::resolve
