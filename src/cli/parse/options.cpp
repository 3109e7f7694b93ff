#include "kvmprof/cli/parse/options.h"

#include <getopt.h>

#include <algorithm>
#include <climits>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

#include "parse/suggestion.h"

namespace kvmprof::cli {
namespace {

using Option = Options::Option;
using Value = Options::Value;

// getopt_long's view of a table. It returns a letter, or kFirstLong plus an index into `spellings`.
class GetoptTable {
 public:
  static constexpr int kOperand = 1;
  static constexpr int kFirstLong = 256;

  struct Spelling {
    std::string name;
    const Option* option;
    bool negated;
  };

  GetoptTable(std::span<const Option> table, bool stop_at_first_operand)
      : table_(table), letters_(stop_at_first_operand ? "+:" : "-:") {
    for (const Option& option : table) {
      if (option.letter != 0) letters_ += option.letter + std::string(colons(option), ':');
      for (const std::string& name : option.long_names) {
        spellings_.push_back({name, &option, false});
        if (!option.negate) continue;
        spellings_.push_back(
            {name.starts_with("no-") ? name.substr(3) : "no-" + name, &option, true});
      }
    }
    for (int code = kFirstLong; const Spelling& spelling : spellings_) {
      const size_t argument = spelling.negated ? 0 : colons(*spelling.option);
      longs_.push_back({spelling.name.c_str(), static_cast<int>(argument), nullptr, code++});
    }
    longs_.push_back({});
  }

  int next(std::vector<char*>& argv) const {
    return getopt_long(static_cast<int>(argv.size() - 1), argv.data(), letters_.c_str(),
                       longs_.data(), nullptr);
  }

  // The name comes with its dashes.
  Spelling spelling(int code) const {
    if (code >= kFirstLong) {
      const Spelling& found = spellings_[static_cast<size_t>(code - kFirstLong)];
      return {"--" + found.name, found.option, found.negated};
    }
    const auto found = std::ranges::find(table_, code, &Option::letter);
    return {{'-', static_cast<char>(code)}, found == table_.end() ? nullptr : &*found, false};
  }

  [[noreturn]] void refuse(int code, std::string_view word) const {
    if (code >= kFirstLong) fail_usage("{} takes no value", spelling(code).name);
    if (code != 0) fail_usage("there is no option {}", spelling(code).name);
    const std::string_view name = take_until(word, '=');
    std::vector<std::string> meant;
    std::vector<std::string> all;
    for (const Spelling& known : spellings_) {
      all.push_back("--" + known.name);
      if (all.back().starts_with(name)) meant.push_back(all.back());
    }
    if (meant.empty()) fail_usage("there is no option {}{}", name, suggestion_for(name, all));
    fail_usage("{} could mean {}", name, join(meant, " or "));
  }

 private:
  // Also the values of no_argument, required_argument and optional_argument.
  static size_t colons(const Option& option) {
    return option.value == Value::None ? 0 : option.value == Value::Required ? 1 : 2;
  }

  std::span<const Option> table_;
  std::string letters_;
  std::vector<Spelling> spellings_;
  std::vector<option> longs_;
};

}  // namespace

Option& Options::add(std::string_view names, std::string_view help) {
  Option& option = table_.emplace_back();
  option.help = help;
  for (const std::string_view name : split(names, ',')) {
    if (name.starts_with("--")) {
      option.long_names.emplace_back(name.substr(2));
    } else {
      option.letter = name[1];
    }
  }
  return option;
}

void Options::flag(std::string_view names, std::string_view help, std::function<void(bool)> set) {
  Option& option = add(names, help);
  option.apply = [set](std::string_view) { set(true); };
  option.negate = [set = std::move(set)] { set(false); };
}

void Options::flag(std::string_view names, std::string_view help, bool& target) {
  flag(names, help, [&target](bool on) { target = on; });
}

void Options::flag(std::string_view names, std::string_view help, std::optional<bool>& target) {
  flag(names, help, [&target](bool on) { target = on; });
}

void Options::value(std::string_view names, std::string_view value_name, std::string_view help,
                    Handler apply, Value kind) {
  Option& option = add(names, help);
  option.value = kind;
  option.value_name = value_name;
  option.apply = std::move(apply);
}

void Options::value(std::string_view names, std::string_view value_name, std::string_view help,
                    std::string& target) {
  value(names, value_name, help, [&target](std::string_view text) { target = text; });
}

void Options::list(std::string_view names, std::string_view value_name, std::string_view help,
                   std::vector<std::string>& target) {
  value(names, value_name, help, [&target](std::string_view text) {
    for (const std::string_view item : split(text, ',')) target.emplace_back(item);
  });
}

Arguments Options::parse(const Arguments& arguments) const {
  const GetoptTable getopt_table(table_, stop_at_first_operand_);
  Arguments words = arguments;
  words.insert(words.begin(), "kvmprof");
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  Arguments operands;
  optind = 0;  // makes getopt start afresh
  for (int code = 0; (code = getopt_table.next(argv)) != -1;) {
    if (code == GetoptTable::kOperand) {
      operands.emplace_back(optarg);
      continue;
    }
    if (code == '?') getopt_table.refuse(optopt, argv[static_cast<size_t>(optind - 1)]);
    if (code == ':') fail_usage("{} needs a value", getopt_table.spelling(optopt).name);

    const auto [name, option, negated] = getopt_table.spelling(code);
    const char* value = optarg;
    const char* const next_word = argv[static_cast<size_t>(optind)];
    if (option->value == Value::Optional && !value && next_word && next_word[0] != '-') {
      value = next_word;
      ++optind;
    }
    try {
      negated ? option->negate() : option->apply(value ? value : "");
    } catch (const UsageError& error) {
      fail_usage("{}: {}", name, error.what());
    }
  }
  operands.insert(operands.end(), words.begin() + optind, words.end());
  return operands;
}

uint64_t integer_value(std::string_view text, uint64_t lowest, uint64_t highest) {
  const auto number = parse_integer(text);
  if (!number || *number < lowest || *number > highest) {
    fail_usage("'{}' is not a whole number from {} to {}", text, lowest, highest);
  }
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
