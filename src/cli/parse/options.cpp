#include "kvmprof/cli/parse/options.h"

#include <pwd.h>

#include <algorithm>
#include <cctype>
#include <climits>
#include <deque>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

#include "parse/cli11_parser.h"
#include "parse/suggestion.h"

namespace kvmprof::cli {
namespace {

using Option = Options::Option;
using Value = Options::Value;

// perf reads numbers with strtol(), which skips blanks and a plus sign. Wrappers rely on that, and
// pass "-F 99" as one word.
std::string with_bare_numbers(std::string_view value) {
  std::string bare;
  while (!value.empty()) {
    const std::string_view item = value.substr(0, std::min(value.find(','), value.size() - 1) + 1);
    value.remove_prefix(item.size());
    std::string_view number = item.substr(std::min(item.find_first_not_of(" \t\n"), item.size()));
    consume_prefix(number, "+");
    const std::string_view digits = number.substr(number.starts_with('-') ? 1 : 0);
    const bool is_number = !digits.empty() && std::isdigit(static_cast<uint8_t>(digits[0])) != 0;
    bare += is_number ? number : item;
  }
  return bare;
}

// Gives the value as it was taken. A name may begin with a blank, so that is tried first.
std::string apply_value(const Options::Handler& apply, const std::string& value) {
  try {
    apply(value);
    return value;
  } catch (const UsageError&) {
    std::string bare = with_bare_numbers(value);
    if (bare == value) throw;
    apply(bare);
    return bare;
  }
}

// The pre-pass, which rewrites what perf's syntax has and CLI11's lacks. A long name is spelled
// out, and an optional or empty value becomes a word of its own. Operands are set aside, since
// CLI11 would split "[a,b]". CLI11 learns only of the options that occur: it compares each new
// option with all earlier ones, which for a whole table takes longer than many a command.
class PerfSyntax {
 public:
  PerfSyntax(std::span<const Option> table, std::span<const Options::Refused> refused,
             const Arguments& arguments, GivenValues* given)
      : refused_(refused), unread_(arguments.begin(), arguments.end()), given_(given) {
    for (const Option& option : table) {
      for (const std::string& name : option.names) {
        spellings_.push_back({name, option.value, &option.apply, &option});
        if (!option.negate || !name.starts_with("--")) continue;
        spellings_.push_back(
            {name.starts_with("--no-") ? "--" + name.substr(5) : "--no-" + name.substr(2),
             Value::None, &option.negate, &option});
      }
    }
  }

  Arguments parse(bool stop_at_first_operand) {
    Arguments operands;
    while (!unread_.empty() && (operands.empty() || !stop_at_first_operand)) {
      const std::string_view word = take_next();
      if (word == "--") break;
      if (word.size() < 2 || word[0] != '-') {
        operands.emplace_back(word);
      } else {
        word[1] == '-' ? pass_long_option(word) : pass_letters(word);
      }
    }
    if (!parse_with_cli11(used_, words_)) fail_usage("{} needs a value", last_used_);
    operands.insert(operands.end(), unread_.begin(), unread_.end());
    return operands;
  }

 private:
  struct Spelling {
    std::string name;
    Value value;
    const Options::Handler* apply;
    const Option* option;
  };

  std::string_view take_next() {
    const std::string_view word = unread_.front();
    unread_.pop_front();
    return word;
  }

  // Fails if `typed` is the name of a refused option, or with `may_be_short` the start of just one.
  void explain_refusal(std::string_view typed, bool may_be_short) const {
    std::vector<std::pair<std::string_view, std::string_view>> meant;
    for (const auto& [names, explanation] : refused_) {
      for (const std::string& name : names) {
        if (name == typed) fail_usage("there is no option {}: {}", name, explanation);
        if (may_be_short && name.starts_with(typed)) meant.emplace_back(name, explanation);
      }
    }
    if (meant.size() == 1) fail_usage("there is no option {}: {}", meant[0].first, meant[0].second);
  }

  const Spelling& find(std::string_view typed) const {
    const auto exact = std::ranges::find(spellings_, typed, &Spelling::name);
    if (exact != spellings_.end()) return *exact;
    if (typed[1] != '-') {
      explain_refusal(typed, false);
      fail_usage("there is no option {}", typed);
    }
    ChoiceNames meant;
    ChoiceNames older;
    ChoiceNames all;
    for (const Spelling& known : spellings_) {
      if (known.name[1] == '-') all.push_back(known.name);
      if (!known.name.starts_with(typed)) continue;
      // perf's --group stays refused where there is only --group-unnamed.
      if (known.option->yields && known.name[typed.size()] == '-') continue;
      meant.push_back(known.name);
      if (!known.option->yields) older.push_back(known.name);
    }
    if (older.size() == 1) return find(older.front());
    if (meant.size() != 1) explain_refusal(typed, meant.empty());
    if (meant.empty()) fail_usage("there is no option {}{}", typed, suggestion_for(typed, all));
    if (meant.size() > 1) fail_usage("{} could mean {}", typed, join(meant, " or "));
    return find(meant.front());
  }

  const Spelling& use(std::string_view typed) {
    const Spelling& spelling = find(typed);
    last_used_ = spelling.name;
    used_[spelling.name] = {spelling.value != Value::None,
                            [&, this](const std::string& value) { apply(spelling, value); }};
    return spelling;
  }

  void apply(const Spelling& spelling, const std::string& typed) const try {
    const std::string value = apply_value(*spelling.apply, typed);
    if (given_ == nullptr || spelling.value == Value::None) return;
    const Option& option = *spelling.option;
    for (Assignment& assignment :
         option.assignments ? option.assignments(value) : std::vector<Assignment>{{value}}) {
      given_->add(option.setting, spelling.name, std::move(assignment));
    }
  } catch (const UsageError& error) {
    fail_usage("{}: {}", spelling.name, error.what());
  }

  void pass_long_option(std::string_view word) {
    const size_t equals = word.find('=');
    const Spelling& option = use(word.substr(0, equals));
    words_.push_back(option.name);
    if (equals == std::string_view::npos) return pass_separate_value(option.value);
    if (option.value == Value::None) fail_usage("{} takes no value", option.name);
    words_.emplace_back(word.substr(equals + 1));
  }

  // Whatever follows a letter that takes a value is that value.
  void pass_letters(std::string_view word) {
    words_.emplace_back(word);
    for (size_t at = 1; at < word.size(); ++at) {
      if (word[at] == '-') fail_usage("there is no option --");
      const Value value = use(std::string{'-', word[at]}).value;
      if (at + 1 == word.size()) pass_separate_value(value);
      if (value != Value::None) return;
    }
  }

  void pass_separate_value(Value value) {
    if (value == Value::None || (value == Value::Required && unread_.empty())) return;
    const bool takes_next =
        value == Value::Required ||
        (value == Value::Optional && !unread_.empty() && !unread_.front().starts_with('-'));
    words_.emplace_back(takes_next ? take_next() : "");
  }

  std::vector<Spelling> spellings_;
  std::span<const Options::Refused> refused_;
  std::deque<std::string_view> unread_;
  GivenValues* given_;
  Arguments words_;  // for CLI11
  Cli11Options used_;
  std::string_view last_used_;
};

}  // namespace

void Options::flag(std::string_view names, std::string_view help, std::function<void(bool)> set) {
  value(names, {}, help, [set](std::string_view) { set(true); }, Value::None);
  table_.back().negate = [set = std::move(set)](std::string_view) { set(false); };
}

void Options::flag(std::string_view names, std::string_view help, bool& target) {
  flag(names, help, [&target](bool on) { target = on; });
}

void Options::flag(std::string_view names, std::string_view help, std::optional<bool>& target) {
  flag(names, help, [&target](bool on) { target = on; });
}

void Options::value(std::string_view names, Placeholder placeholder, std::string_view help,
                    Handler apply, Value kind) {
  const std::vector<std::string_view> spellings = split(names, ',');
  table_.push_back({.names = {spellings.begin(), spellings.end()},
                    .value = kind,
                    .value_name = std::string(placeholder.name),
                    .completion = placeholder.completion,
                    .help = std::string(help),
                    .apply = std::move(apply),
                    .setting = std::string(spellings.back())});
}

void Options::value(std::string_view names, Placeholder placeholder, std::string_view help,
                    std::string& target) {
  value(names, placeholder, help, [&target](std::string_view text) { target = text; });
}

void Options::words(std::string_view names, Placeholder placeholder, std::string_view help,
                    ChoiceNames choices, Handler apply, Value kind) {
  value(names, placeholder, fmt::format(fmt::runtime(help), join(choices, ", ")), std::move(apply),
        kind);
  Option& option = table_.back();
  if (option.value_name.empty()) option.value_name = join(choices, "|");
  option.completion = Completion::Choice;
  option.choices = std::move(choices);
}

void Options::inert(std::string_view names, std::string_view reason, Value kind,
                    Placeholder placeholder) {
  const std::string help = fmt::format("accepted for perf's sake, and changes nothing: {}", reason);
  if (kind == Value::None) return flag(names, help, [](bool) {});
  value(names, placeholder, help, [](std::string_view) {}, kind);
  repeatable();
}

void Options::refuse(std::string_view names, std::string_view reason, std::string_view instead) {
  const std::vector<std::string_view> spellings = split(names, ',');
  refused_.push_back(
      {{spellings.begin(), spellings.end()}, fmt::format("{}\n{}", reason, instead)});
}

void Options::repeatable() {
  combines([](std::string_view) { return std::vector<Assignment>(); });
}

Arguments Options::parse(const Arguments& arguments, GivenValues* given) const {
  return PerfSyntax(table_, refused_, arguments, given).parse(stop_at_first_operand_);
}

uint64_t integer_value(std::string_view text, uint64_t lowest, uint64_t highest) {
  const auto number = parse_integer(text);
  if (!number || *number < lowest || *number > highest) {
    fail_usage("'{}' is not a whole number from {} to {}", text, lowest, highest);
  }
  return *number;
}

double percent_value(std::string_view text) {
  const auto share = parse_decimal(text);
  if (!share || *share < 0 || *share > 100) fail_usage("'{}' is not a number from 0 to 100", text);
  return *share;
}

std::string_view separator_value(std::string_view text) {
  if (text == ".") fail_usage("'.' is the one separator that cannot be used");
  return text;
}

uint32_t user_value(std::string_view text) {
  if (const passwd* const account = getpwnam(std::string(text).c_str())) return account->pw_uid;
  const auto number = parse_integer<uid_t>(text);
  if (!number) fail_usage("there is no user '{}'", text);
  return *number;
}

std::vector<int> id_list_value(std::string_view text) {
  std::vector<int> ids;
  for (const std::string_view item : split(text, ',')) {
    ids.push_back(static_cast<int>(integer_value(item, 0, INT_MAX)));
  }
  if (ids.empty()) fail_usage("expected numbers, such as 123,456");
  return ids;
}

std::vector<int> cpu_list_value(std::string_view text) {
  auto cpus = parse_cpu_list(text);
  if (!cpus) fail_usage("'{}' is not a list of CPUs, such as 0,2-3", text);
  return std::move(*cpus);
}

}  // namespace kvmprof::cli
