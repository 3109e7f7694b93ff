// A command's options as a table, which both the parser and the help text read.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace kvmprof::cli {

using Arguments = std::vector<std::string>;

// perf's syntax: "-ag", "-F99", "--freq=99", "--no-children", and any unambiguous start of a long
// name. `names` is "-F,--freq", either half alone, or with further long names as aliases.
class Options {
 public:
  // May throw UsageError; the parser puts the option's name in front.
  using Handler = std::function<void(std::string_view value)>;

  enum class Value : uint8_t {
    None,
    Required,
    Attached,  // optional, and only as "-z3" or "--level=3"
    Optional,  // also takes the next word, unless that is an option
  };

  struct Option {
    char letter = 0;
    std::vector<std::string> long_names;
    Value value = Value::None;
    std::string value_name;
    std::string help;
    Handler apply;
    std::function<void()> negate;
  };

  // Flags also answer to "--no-NAME"; one declared as "--no-NAME" also answers to "--NAME".
  void flag(std::string_view names, std::string_view help, std::function<void(bool)> set);
  void flag(std::string_view names, std::string_view help, bool& target);
  void flag(std::string_view names, std::string_view help, std::optional<bool>& target);

  void value(std::string_view names, std::string_view value_name, std::string_view help,
             Handler apply, Value kind = Value::Required);
  void value(std::string_view names, std::string_view value_name, std::string_view help,
             std::string& target);
  // Gathers the comma-separated items of every use.
  void list(std::string_view names, std::string_view value_name, std::string_view help,
            std::vector<std::string>& target);

  // The first word that is no option then ends the options, as a command to run does.
  void stop_at_first_operand() { stop_at_first_operand_ = true; }

  // Applies the options in order, and returns the other words.
  Arguments parse(const Arguments& arguments) const;

  std::span<const Option> table() const { return table_; }

 private:
  Option& add(std::string_view names, std::string_view help);

  std::vector<Option> table_;
  bool stop_at_first_operand_ = false;
};

// For handlers: these throw UsageError, saying what was expected.
uint64_t integer_value(std::string_view text, uint64_t lowest, uint64_t highest);
std::vector<int> id_list_value(std::string_view text);
std::vector<int> cpu_list_value(std::string_view text);

}  // namespace kvmprof::cli
