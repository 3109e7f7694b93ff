// The input is a kallsyms, and after a form feed the /proc/modules that goes with it.
#include <algorithm>

#include "kvmprof/base/text.h"

#include "match/kernel_match.h"
#include "parse/kallsyms_line.h"
#include "parse/kernel_symbols.h"
#include "target.h"

namespace kvmprof {
namespace {

void check_table(const symbols::SymbolTable& table) {
  uint64_t last_end = 0;
  for (const symbols::Symbol& symbol : table.symbols()) {
    insist(last_end <= symbol.start() && symbol.start() < symbol.end(),
           "symbols rise and lie apart");
    insist(table.find(symbol.start()) == &symbol && table.find(symbol.end() - 1) == &symbol,
           "a symbol is found from its first byte to its last");
    insist(!printable(symbol.name()).empty(), "a symbol has a name");
    last_end = symbol.end();
  }
}

// As for a recording of another boot, in which the kernel lay elsewhere.
void place(const ksyms::KernelSymbols& symbols, const std::vector<ksyms::KernelModule>& modules) {
  constexpr uint64_t kShift = 0x200000;
  const ksyms::KernelFacts facts{.text = ksyms::shifted(symbols.text, kShift),
                                 .reference_symbol = "_text",
                                 .reference_address = symbols.text.start + kShift,
                                 .modules = modules};
  const std::vector<uint64_t> sampled = {facts.text.start, facts.text.end - 1};
  const ksyms::KernelMatch match = ksyms::match_kernel(symbols, facts, sampled);
  if (match.fits()) ksyms::place_kernel(symbols, match.shift, facts);
}

}  // namespace

void try_input(Bytes input) {
  std::string_view rest = as_text(input);
  const std::string_view kallsyms = take_until(rest, '\f');
  const std::vector<ksyms::KernelModule> modules =
      ksyms::parse_modules(ksyms::plain_text(std::string(rest)));
  insist(std::ranges::is_sorted(modules, {}, [](const auto& each) { return each.range.start; }),
         "modules rise");
  ksyms::find_kallsyms_address(kallsyms, "_text");

  ksyms::KernelSymbols symbols =
      ksyms::parse_kallsyms(ksyms::plain_text(std::string(kallsyms)), "the input");
  check_table(*symbols.table);
  symbols.add_module_list(modules);
  for (const ksyms::ModuleSymbols& module : symbols.modules) {
    if (module.table) check_table(*module.table);
  }
  place(symbols, modules);
}

}  // namespace kvmprof
