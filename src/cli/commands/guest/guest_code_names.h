#pragma once

#include <vector>

#include "kvmprof/guest/modules/modules.h"
#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/output/script/dump_frames.h"

namespace kvmprof::cli {

inline std::vector<output::DumpedCode> code_of(const guest::LinuxKernel& kernel,
                                               const guest::GuestModules& modules) {
  const auto names_of = [&](const std::vector<guest::GuestSymbol>& symbols) {
    std::string lines;
    guest::append_kallsyms(symbols, kernel.word_size, "", /*only_text=*/true, lines);
    return ksyms::read_kallsyms_symbols(std::move(lines));
  };
  std::vector<output::DumpedCode> code = {{"guest.kernel.kallsyms", kernel.text,
                                           Range<GuestVirtual>(),
                                           names_of(kernel.symbols.unpack())}};
  for (const auto& module : modules)
    code.push_back({module->name, module->text, module->init_text, names_of(module->symbols)});
  return code;
}

}  // namespace kvmprof::cli
