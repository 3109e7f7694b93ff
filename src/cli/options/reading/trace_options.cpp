#include "options/reading/trace_options.h"

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

#include "options/reading/reading_options.h"

namespace kvmprof::cli {
namespace {

using resolve::TraceSettings;

// perf's letters that are refused, each with the reason.
constexpr auto kRefusedLetters = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"GL", "recorded samples get nothing from a trace; use i with g or l"},
    {"q", "a trace is always decoded in full; use i with a period for fewer samples"},
    {"y", "no samples of cycles are made; use i with a period in ns or t"},
    {"A", "the field ipc is never estimated; record with intel_pt/cyc/"},
    {"d", "there is no log of packets; e prints the errors, and p each PSB"},
    {"oI", "libipt does not know the packets of PEBS and of Event Trace; use perf"},
    {"fmtaMT", "it is for other hardware than Intel PT"},
});

std::optional<uint64_t> take_count(std::string_view& text, uint64_t lowest, uint64_t highest) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits.empty() ? std::nullopt : std::optional(integer_value(digits, lowest, highest));
}

void take_period(std::string_view& text, TraceSettings& settings) {
  constexpr uint64_t kLongest = UINT64_MAX / 1'000'000;
  const std::optional<uint64_t> count = take_count(text, 0, kLongest);
  if (!count) return;
  text = text.substr(std::min(text.find_first_not_of(", "), text.size()));
  settings.period = *count;
  settings.unit = TraceSettings::Unit::Nanoseconds;
  if (consume_prefix(text, "i")) {
    settings.unit = TraceSettings::Unit::Instructions;
  } else if (consume_prefix(text, "t")) {
    settings.unit = TraceSettings::Unit::Ticks;
  } else if (consume_prefix(text, "ms")) {
    settings.period *= 1'000'000;
  } else if (consume_prefix(text, "us")) {
    settings.period *= 1'000;
  } else {
    consume_prefix(text, "ns");
  }
}

void take_error_kinds(std::string_view& text, TraceSettings& settings) {
  while (text.starts_with('+') || text.starts_with('-')) {
    const std::string_view kind = text.substr(1, 1);
    if (kind != "o" && kind != "l") fail_usage("after e, a + or - takes o or l");
    (kind == "o" ? settings.overflow_errors : settings.loss_errors) = text[0] == '+';
    text.remove_prefix(2);
  }
}

[[noreturn]] void refuse_letter(std::string_view letter) {
  for (const auto& [letters, reason] : kRefusedLetters) {
    if (letters.find(letter) != std::string_view::npos)
      fail_usage("the letter {} is not supported: {}", letter, reason);
  }
  fail_usage("'{}' is none of the letters i, b, c, r, x, w, p, e, g, l, s and Z",
             printable(letter));
}

// As in perf, the letters of several options add up.
void add_letters(std::string_view text, std::optional<TraceSettings>& chosen) {
  constexpr uint64_t kMostEntries = 1024;
  TraceSettings settings = chosen.value_or(TraceSettings());
  while (!text.empty()) {
    const std::string_view letter = text.substr(0, 1);
    text.remove_prefix(1);
    switch (letter[0]) {
      case 'i':
        settings.instructions = true;
        take_period(text, settings);
        break;
      case 'b':
        settings.branches = true;
        break;
      case 'c':
        settings.branches = settings.calls = true;
        break;
      case 'r':
        settings.branches = settings.returns = true;
        break;
      case 'x':
        settings.transactions = true;
        break;
      case 'w':
        settings.writes = true;
        break;
      case 'p':
        settings.power = true;
        break;
      case 'e':
        settings.errors = true;
        take_error_kinds(text, settings);
        break;
      case 'g':
        settings.stack_depth = take_count(text, 1, kMostEntries).value_or(16);
        break;
      case 'l':
        settings.last_branches = take_count(text, 1, kMostEntries).value_or(64);
        break;
      case 's':
        if (const auto count = take_count(text, 0, UINT64_MAX)) {
          settings.skipped_samples = *count;
          break;
        }
        fail_usage("s needs the number of samples to skip");
      case 'Z':
        settings.ignores_time = true;
        break;
      case ' ':
      case ',':
        break;
      default:
        refuse_letter(letter);
    }
  }
  chosen = settings;
}

}  // namespace

void TraceOptions::declare(Options& options, std::optional<TraceSettings>& settings) {
  options.value(
      "--itrace", "LETTERS",
      fmt::format("decode Intel PT into i[PERIOD] instructions, b branches, c calls, r returns, "
                  "e errors, g[N] stacks and more (default: {})",
                  default_letters),
      [&, this](std::string_view text) {
        add_letters(text.empty() ? default_letters : text, settings);
      },
      Options::Value::Attached);
  options.repeatable();
  options.yield_abbreviations();
  options.flag("--no-itrace", "skip hardware traces (the default)",
               [&](bool /*skip*/) { settings.reset(); });
}

void TraceViewOptions::declare(Options& options, std::optional<TraceSettings>& trace,
                               output::ScriptSettings& script) {
  static constexpr auto kForms =
      std::to_array<Choice<std::string_view>>({{"raw", "+insn"}, {"disasm", "+disasm"}});
  const auto show = [&](std::string_view letters, std::string_view fields) {
    add_letters(letters, trace);
    script.fields.parse(fmt::format("-event,-period,{}", fields));
    script.nanoseconds = true;
  };
  options.words(
      "--insn-trace", "", "print each instruction of an Intel PT trace", choice_names(kForms),
      [=](std::string_view form) {
        show("i0nse", choose(kForms, form.empty() ? "raw" : form).value);
      },
      Options::Value::Attached);
  options.repeatable();
  options.yield_abbreviations();
  options.value(
      "--call-trace", {}, "print each call of an Intel PT trace, indented",
      [=, &script](std::string_view) {
        show("cewp", "-ip,-addr,+callindent");
        script.path_width = 49;
      },
      Options::Value::None);
  options.yield_abbreviations();
  options.value(
      "--call-ret-trace", {}, "print each call and return of an Intel PT trace, indented",
      [=](std::string_view) { show("crewp", "-ip,-addr,+callindent,+flags"); },
      Options::Value::None);
  options.yield_abbreviations();
  options.flag("--xed", "print the field insn as disassembly", disassembles_);
  options.yield_abbreviations();
  options.value("--graph-function", "LIST",
                "only these functions of a trace, and all that they call",
                names_into(script.graph_functions));
  options.repeatable();
  options.yield_abbreviations();
}

void TraceViewOptions::complete(output::ScriptSettings& script) const {
  if (disassembles_ && script.fields.asks_for(output::Field::Insn))
    script.fields.parse("-insn,+disasm");
}

}  // namespace kvmprof::cli
