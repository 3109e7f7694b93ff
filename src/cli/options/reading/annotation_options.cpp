#include "options/reading/annotation_options.h"

#include <array>
#include <climits>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"

namespace kvmprof::cli {
namespace {

constexpr auto kSyntaxes = std::to_array<Choice<symbols::AssemblySyntax>>(
    {{"att", symbols::AssemblySyntax::Att}, {"intel", symbols::AssemblySyntax::Intel}});

constexpr auto kPercentTypes = std::to_array<Choice<analysis::PercentType>>({
    {"local-period", {.global = false, .by_hits = false}},
    {"global-period", {.global = true, .by_hits = false}},
    {"local-hits", {.global = false, .by_hits = true}},
    {"global-hits", {.global = true, .by_hits = true}},
});

}  // namespace

void declare_annotation(Options& options, analysis::AnnotationSettings& settings,
                        bool is_annotate) {
  options.flag("--source", "show source lines among the instructions (the default)",
               settings.source);
  if (!is_annotate) options.yield_abbreviations();
  options.choice("-M,--disassembler-style", "STYLE", "the instructions' syntax: {} (default: att)",
                 kSyntaxes, settings.syntax);
  if (!is_annotate) options.yield_abbreviations();
  options.flag("--asm-raw", "show each instruction's bytes", settings.encodings);
  options.yield_abbreviations();
  options.choice("--percent-type", "TYPE",
                 "an instruction's share is of its function or of all, by periods or samples: {}",
                 kPercentTypes, settings.percent_type);
  options.yield_abbreviations();
  options.value("--prefix", kFolderValue, "look for source files under DIR", settings.prefix);
  options.yield_abbreviations();
  options.value("--prefix-strip", "N", "with --prefix, drop the first N folders of their paths",
                integer_into(settings.stripped_folders, 0, INT_MAX));
  options.yield_abbreviations();
  options.inert("--objdump", "the disassembler is built in", Options::Value::Required, kFileValue);
  options.yield_abbreviations();
}

void check_annotation(const analysis::AnnotationSettings& settings) {
  if (settings.prefix.empty()) {
    if (settings.stripped_folders > 0) fail_usage("--prefix-strip needs --prefix");
  } else if (!is_directory(settings.prefix)) {
    fail("--prefix {} is not a folder", settings.prefix);
  }
}

}  // namespace kvmprof::cli
