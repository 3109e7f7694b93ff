#pragma once

#include "kvmprof/guest/modules/modules.h"
#include "kvmprof/probe/protocol/watch_report.h"

namespace kvmprof::probe::child {

// Tells a report of the code that a guest has gained.
class CodeRecords {
 public:
  CodeRecords(int vmm, WatchReport& report) : vmm_(vmm), report_(report) {}

  void add(const guest::LinuxKernel& kernel) {
    add("", kernel.text, kernel.build_id,
        guest::list_moved_text(kernel.symbols, shift_of(kernel.text)));
  }

  void add(const guest::GuestModules& modules) {
    for (const auto& module : modules) {
      const guest::PackedSymbols symbols(module->symbols);
      for (const auto text : {module->text, module->init_text}) {
        if (text.empty()) continue;
        add(module->name, text, module->build_id, guest::list_moved_text(symbols, shift_of(text)));
      }
    }
  }

 private:
  static uint64_t shift_of(Range<GuestVirtual> text) {
    return perfdata::GuestSymbolTable::kStart - text.start.value;
  }

  void add(const std::string& module, Range<GuestVirtual> text, const BuildId& build_id,
           std::string kallsyms) {
    report_.came.push_back({.machine = vmm_,
                            .module = module,
                            .start = text.start.value,
                            .end = text.end.value,
                            .build_id = build_id,
                            .kallsyms = std::move(kallsyms)});
  }

  int vmm_;
  WatchReport& report_;
};

}  // namespace kvmprof::probe::child
