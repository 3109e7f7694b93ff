// A command's options as a table, from which the parser, the help, the man pages and the shells'
// completion are all made.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/choices.h"
#include "kvmprof/cli/parse/given_values.h"

namespace kvmprof::cli {

using Arguments = std::vector<std::string>;

// What a shell can offer for an option's value or for an operand.
enum class Completion : uint8_t { Nothing, Choice, File, Folder, Vm, Event, User, Program };

// What the help calls a value or an operand.
struct Placeholder {
  // NOLINTNEXTLINE(google-explicit-constructor): most placeholders are only a name
  constexpr Placeholder(const char* name = "", Completion completion = Completion::Nothing)
      : name(name), completion(completion) {}

  std::string_view name;
  Completion completion;
};

inline constexpr Placeholder kFileValue{"FILE", Completion::File};
inline constexpr Placeholder kFolderValue{"DIR", Completion::Folder};
inline constexpr Placeholder kVmValue{"VM", Completion::Vm};

// perf's syntax: "-ag", "-F99", "--freq=99", "--no-children", and any unambiguous start of a long
// name. `names` is "-F,--freq", either half alone, or with further long names as aliases.
class Options {
 public:
  // May throw UsageError; the parser puts the option's name in front.
  using Handler = std::function<void(std::string_view value)>;
  using Assignments = std::function<std::vector<Assignment>(std::string_view value)>;

  enum class Value : uint8_t {
    None,
    Required,
    Attached,  // optional, and only as "-z3" or "--level=3"
    Optional,  // also takes the next word, unless that is an option
  };

  struct Option {
    std::vector<std::string> names;  // with their dashes; a letter comes first
    Value value = Value::None;
    std::string value_name;
    Completion completion = Completion::Nothing;
    ChoiceNames choices;
    std::string help;
    Handler apply;
    Handler negate;
    bool yields = false;
    std::string setting;      // options with the same one replace each other's values
    Assignments assignments;  // without it, a value replaces all earlier ones
  };

  // An option of perf's that kvmprof will not have.
  struct Refused {
    std::vector<std::string> names;
    std::string explanation;
  };

  // Flags also answer to "--no-NAME"; one declared as "--no-NAME" also answers to "--NAME".
  void flag(std::string_view names, std::string_view help, std::function<void(bool)> set);
  void flag(std::string_view names, std::string_view help, bool& target);
  void flag(std::string_view names, std::string_view help, std::optional<bool>& target);

  void value(std::string_view names, Placeholder placeholder, std::string_view help, Handler apply,
             Value kind = Value::Required);
  void value(std::string_view names, Placeholder placeholder, std::string_view help,
             std::string& target);

  // A value that `apply` parses, and that is made of `choices`. "{}" in `help` lists them, and an
  // empty placeholder stands for "a|b|c".
  void words(std::string_view names, Placeholder placeholder, std::string_view help,
             ChoiceNames choices, Handler apply, Value kind = Value::Required);
  // A value that is the name of one of `choices`, a table of Choice<T> that outlives the options.
  void choice(std::string_view names, Placeholder placeholder, std::string_view help,
              const auto& choices, auto& target) {
    words(names, placeholder, help, choice_names(choices),
          [&](std::string_view text) { target = choose(choices, text).value; });
  }

  // An option of perf's that scripts pass, and for which there is nothing to do, as `reason` says.
  void inert(std::string_view names, std::string_view reason, Value kind = Value::None,
             Placeholder placeholder = {});

  // Only words the error for `names`: they take no abbreviation from an option of the table, and
  // are in neither the help nor the completion.
  void refuse(std::string_view names, std::string_view reason, std::string_view instead);

  // For the option that was declared last. Unless it has one of the first two, the user is told of
  // each value but the last.
  void repeatable();
  void combines(Assignments assignments) { table_.back().assignments = std::move(assignments); }
  void sets_the_same_as(std::string_view long_name) { table_.back().setting = long_name; }

  // For the option that was declared last, when it is newer than a release: a start of its name
  // that meant another option goes on meaning that.
  void yield_abbreviations() { table_.back().yields = true; }

  // The first word that is no option then ends the options, as a command to run does.
  void stop_at_first_operand() { stop_at_first_operand_ = true; }

  // Applies the options in order, and returns the other words. Their values join `given`.
  Arguments parse(const Arguments& arguments, GivenValues* given = nullptr) const;

  std::span<const Option> table() const { return table_; }

 private:
  std::vector<Option> table_;
  std::vector<Refused> refused_;
  bool stop_at_first_operand_ = false;
};

// For handlers: these throw UsageError, saying what was expected.
uint64_t integer_value(std::string_view text, uint64_t lowest, uint64_t highest);
double percent_value(std::string_view text);
std::string_view separator_value(std::string_view text);
uint32_t user_value(std::string_view text);
std::vector<int> id_list_value(std::string_view text);
std::vector<int> cpu_list_value(std::string_view text);

// Handlers that store their value.
Options::Handler parse_into(auto& target, auto parse) {
  return [&target, parse](std::string_view text) { target = parse(text); };
}
Options::Handler integer_into(auto& target, uint64_t lowest, uint64_t highest) {
  return [=, &target](std::string_view text) { target = integer_value(text, lowest, highest); };
}

}  // namespace kvmprof::cli
