#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <ctime>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/output_file.h"
#include "kvmprof/base/os/sudo.h"
#include "kvmprof/counting/count_session.h"
#include "kvmprof/output/counts/count_printer.h"

#include "commands.h"
#include "options/counting_options.h"

namespace kvmprof::cli {
namespace {

using CountFormat = output::CountLayout::Format;

struct StatOutput {
  output::CountLayout layout;
  std::string path;
  std::optional<int> fd;
  bool appends = false;
  bool is_quiet = false;
  bool has_total = true;
};

// Prints the tables to stderr, a descriptor or a file.
class StatLog : public counting::CountListener {
 public:
  explicit StatLog(StatOutput output) : output_(std::move(output)), out_(open_destination()) {}

  void begin(bool on_whole_cpus) override {
    if (file_) file_->commit();
    if (on_whole_cpus && !output_.layout.subject.starts_with("'CPU(s) "))
      output_.layout.subject = "'system wide'";
    printer_.emplace(output_.layout, out_);
    if (output_.path.empty() || output_.layout.format == CountFormat::Json) return;
    const std::time_t now = std::time(nullptr);
    std::array<char, 64> date{};
    out_.print("# started on {}\n", ctime_r(&now, date.data()));
    flush();
  }

  void take_interval(const analysis::CountTable& table, uint64_t time) override {
    printer_->print_interval(table, time);
    flush();
  }

  void take_total(const analysis::CountTable& table) override {
    if (output_.has_total) printer_->print_total(table);
    flush();
  }

  void answer(std::string_view line) override {
    if (!output_.is_quiet) write_fully(STDERR_FILENO, as_bytes(fmt::format("{}\n", line)));
  }

 private:
  int open_destination() {
    if (output_.fd) {
      const int flags = fcntl(*output_.fd, F_GETFL);
      if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
        fail("--log-fd: descriptor {} is not open for writing", *output_.fd);
      if (output_.appends) lseek(*output_.fd, 0, SEEK_END);
      return *output_.fd;
    }
    if (output_.path.empty()) return STDERR_FILENO;
    if (!output_.appends) return file_.emplace(output_.path, OutputFile::kAsUmaskAllows).fd();
    const CallersRights rights;
    appended_ =
        UniqueFd(open(output_.path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY,
                      OutputFile::kAsUmaskAllows));
    if (!appended_) fail_errno("cannot append to {}", output_.path);
    return appended_.get();
  }

  void flush() { output_.is_quiet ? out_.clear() : out_.flush(); }

  StatOutput output_;
  std::optional<OutputFile> file_;
  UniqueFd appended_;
  Output out_;
  std::optional<output::CountPrinter> printer_;
};

class StatCommand : public Command {
 public:
  void declare(Options& options) override {
    options.stop_at_first_operand();
    declare_counting(options, settings_);
    output::CountLayout& layout = output_.layout;
    options.flag("--summary", "with -I, print the totals at the end", wants_summary_);
    options.flag("--no-csv-summary", "with -x, leave the word 'summary' out of those totals",
                 [&](bool on) { layout.marks_summary = !on; });
    options.flag("--interval-clear", "clear the screen before each interval", layout.clears_screen);
    options.flag("--table", "with -r, list the time of each run", layout.lists_runs);
    options.value("-x,--field-separator", "TEXT", "print fields with this between them",
                  [&](std::string_view text) {
                    if (text.empty()) fail_usage("the separator is empty");
                    layout.separator = text == "\\t" ? "\t" : text;
                  });
    options.flag("-j,--json-output", "print a line of JSON for each count", wants_json_);
    options.flag("-B,--big-num", "separate thousands as the locale does (the default)",
                 separates_thousands_);
    options.value("-o,--output", kFileValue, "print to this file instead of standard error",
                  output_.path);
    options.flag("--append", "add to that file", output_.appends);
    options.value("--log-fd", "N", "print to this descriptor instead of standard error",
                  integer_into(output_.fd, 0, INT32_MAX));
    options.flag("-v,--verbose", "show the raw counts, and why an event is not supported",
                 settings_.explains_unsupported);
    options.flag("--quiet", "print nothing but errors", output_.is_quiet);
  }

  bool is_quiet() const override { return output_.is_quiet; }

  int run(const Arguments& operands, Context& context) override {
    if (!operands.empty() && (operands[0] == "record" || operands[0] == "report")) {
      fail_usage("there is no 'stat {}'; keep counts with -o and -x or -j, or run './{}'",
                 operands[0], operands[0]);
    }
    settings_.command = operands;
    complete_counting(settings_, context);
    complete_output();
    StatLog log(output_);
    return counting::count_events(settings_, log, context.diagnostics);
  }

 private:
  void complete_output() {
    output::CountLayout& layout = output_.layout;
    if (wants_json_ && !layout.separator.empty()) fail_usage("-x and -j are two formats; give one");
    if (output_.path == "-") output_.path.clear();
    if (output_.fd && !output_.path.empty()) fail_usage("-o and --log-fd are two places; give one");
    if (layout.lists_runs && settings_.runs < 2) fail_usage("--table needs -r with several runs");
    layout.format = wants_json_                ? CountFormat::Json
                    : layout.separator.empty() ? CountFormat::Text
                                               : CountFormat::Separated;
    layout.marks = output::NumberMarks::of_users_locale();
    if (!separates_thousands_) layout.marks.thousands.clear();
    layout.aggregation = settings_.aggregation;
    layout.subject = subject();
    layout.only_busy_threads = layout.aggregation == analysis::Aggregation::Thread &&
                               settings_.targets.pids.empty() && settings_.targets.tids.empty();
    layout.shows_raw_counts = settings_.explains_unsupported;
    output_.has_total = !settings_.interval || wants_summary_;
  }

  std::string subject() const {
    const events::TargetSettings& targets = settings_.targets;
    const auto list = [](const std::vector<int>& numbers) { return absl::StrJoin(numbers, ","); };
    if (!targets.vms.empty()) return fmt::format("VM '{}'", listed(targets.vms));
    if (!targets.pids.empty()) return fmt::format("process id '{}'", list(targets.pids));
    if (!targets.tids.empty()) return fmt::format("thread id '{}'", list(targets.tids));
    if (targets.all_cpus) return "'system wide'";
    if (!targets.cpus.empty()) return fmt::format("'CPU(s) {}'", cpu_ranges(targets.cpus));
    return fmt::format("'{}'", join(settings_.command, " "));
  }

  static std::string cpu_ranges(const std::vector<int>& cpus) {
    std::vector<std::string> ranges;
    for (size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
      while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
      ranges.push_back(first == last ? std::to_string(cpus[first])
                                     : fmt::format("{}-{}", cpus[first], cpus[last]));
    }
    return join(ranges, ",");
  }

  counting::CountSettings settings_;
  StatOutput output_;
  bool wants_summary_ = false;
  bool wants_json_ = false;
  bool separates_thousands_ = true;
};

}  // namespace

const CommandInfo kStatCommand = {
    .name = "stat",
    .operands = {"[-- COMMAND [ARGUMENTS]]", Completion::Program},
    .summary = "Count events for a command, running processes, the whole machine or each VM",
    .examples =
        "kvmprof stat -- make\n"
        "kvmprof stat -r 5 -e cycles,instructions -- make\n"
        "kvmprof stat -a -A -I 1000 -e context-switches\n"
        "kvmprof stat --vm all -- sleep 10\n"
        "kvmprof stat --vm web1 -I 1000 -j --kvm-counters exits,halt_exits",
    .make = make_command<StatCommand>,
};

}  // namespace kvmprof::cli
