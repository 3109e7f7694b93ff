#pragma once

#include "kvmprof/guest/modules/modules.h"
#include "kvmprof/probe/protocol/watch_report.h"

namespace kvmprof::probe::child {

// Tells a report of the code that a guest has gained.
class CodeRecords {
 public:
  CodeRecords(int vmm, WatchReport& report) : vmm_(vmm), report_(report) {}

  void add(const guest::LinuxKernel& kernel) {
    add("", kernel.text, kernel.build_id, kernel.symbols.unpack());
  }

  void add(const guest::GuestModules& modules) {
    for (const auto& module : modules) {
      for (const auto text : {module->text, module->init_text}) {
        if (!text.empty()) add(module->name, text, module->build_id, module->symbols);
      }
    }
  }

 private:
  void add(const std::string& module, Range<GuestVirtual> text, const BuildId& build_id,
           std::vector<guest::GuestSymbol> symbols) {
    for (guest::GuestSymbol& symbol : symbols) {
      symbol.address.value += perfdata::GuestSymbolTable::kStart - text.start.value;
    }
    report_.came.push_back({.machine = vmm_,
                            .module = module,
                            .start = text.start.value,
                            .end = text.end.value,
                            .build_id = build_id});
    guest::append_kallsyms(symbols, sizeof(uint64_t), "", true, report_.came.back().kallsyms);
  }

  int vmm_;
  WatchReport& report_;
};

}  // namespace kvmprof::probe::child
