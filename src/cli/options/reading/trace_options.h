#pragma once

#include <optional>

#include "kvmprof/cli/parse/options.h"
#include "kvmprof/output/script/script_printer.h"
#include "kvmprof/resolve/trace_settings.h"

namespace kvmprof::cli {

// What --itrace asks for.
struct TraceOptions {
  void declare(Options& options, std::optional<resolve::TraceSettings>& settings);

  // For an --itrace without letters.
  std::string_view default_letters = "ibxwpe";
};

// `script`'s views of a trace, each of which chooses letters and fields.
class TraceViewOptions {
 public:
  void declare(Options& options, std::optional<resolve::TraceSettings>& trace,
               output::ScriptSettings& script);
  // After all options have been parsed.
  void complete(output::ScriptSettings& script) const;

 private:
  bool disassembles_ = false;
};

}  // namespace kvmprof::cli
