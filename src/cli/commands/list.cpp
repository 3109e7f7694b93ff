#include <algorithm>
#include <array>
#include <ranges>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/catalog/event_catalog.h"
#include "kvmprof/events/catalog/pmu.h"

#include "commands.h"

namespace kvmprof::cli {
namespace {

struct Category {
  events::EventKind kind;
  std::string_view name;
  std::string_view long_name;
  std::string_view label;
};

constexpr auto kCategories = std::to_array<Category>({
    {events::EventKind::Hardware, "hw", "hardware", "Hardware event"},
    {events::EventKind::Software, "sw", "software", "Software event"},
    {events::EventKind::Cache, "cache", "hwcache", "Hardware cache event"},
    {events::EventKind::Pmu, "pmu", "pmu", "Kernel PMU event"},
    {events::EventKind::Tracepoint, "tracepoint", "tracepoint", "Tracepoint event"},
    {events::EventKind::Libpfm, "pfm", "libpfm", "libpfm4 event"},
});

class ListCommand : public Command {
 public:
  void declare(Options& options) override {
    options.flag("--raw-dump", "print only the names, on one line", raw_dump_);
    options.flag("-d,--desc", "describe the vendor's events", describes_);
    options.flag("-v,--long-desc", "describe their unit masks too", describes_fully_);
    options.flag("--details", "show how each PMU's event is encoded", shows_encodings_);
    options.value("--cputype", "core|atom", "of a hybrid CPU, only this kind of core's events",
                  [this](std::string_view type) { core_pmu_ = fmt::format("cpu_{}", type); });
    options.value("--unit", "PMU", "only this PMU's events", unit_);
    options.inert("--deprecated", "no event is hidden for its age");
    options.inert("--debug", "all that goes wrong is told anyway");
  }

  int run(const Arguments& operands, Context& context) override {
    require_pmu(core_pmu_);
    require_pmu(unit_);
    if (operands.empty()) list_everything(context);
    for (const std::string& operand : operands) {
      if (list_operand(operand, context) == 0) {
        context.messages.note("no event of this machine matches '{}'", printable(operand));
      }
    }
    return 0;
  }

 private:
  static void require_pmu(const std::string& name) {
    if (name.empty()) return;
    const std::vector<events::Pmu> pmus = events::read_pmus(events::KernelFolders().sysfs);
    if (std::ranges::count(pmus, name, &events::Pmu::name) > 0) return;
    fail("this machine has no PMU '{}', only {}", name,
         join(std::views::transform(pmus, &events::Pmu::name), ", "));
  }

  bool is_of_wanted_pmu(const events::ListedEvent& event) const {
    return (unit_.empty() || event.pmu == unit_) &&
           (core_pmu_.empty() || !event.pmu.starts_with("cpu_") || event.pmu == core_pmu_);
  }

  void list_everything(Context& context) const {
    for (const Category& category : kCategories) {
      list_if_allowed(category, "*", context);
      if (category.kind == events::EventKind::Pmu && !raw_dump_ && unit_.empty() &&
          events::has_core_pmu()) {
        print_row("rNNN", "Raw hardware event descriptor", context.out);
        print_row("cpu/t1=v1[,t2=v2,t3 ...]/modifier", "Raw hardware event descriptor",
                  context.out);
      }
    }
  }

  // Each list function returns how many events it printed.
  size_t list_operand(const std::string& operand, Context& context) const {
    const auto* const named = std::ranges::find_if(kCategories, [&](const Category& category) {
      return operand == category.name || operand == category.long_name;
    });
    if (named != kCategories.end()) return list(*named, "*", context.out);

    // As in perf, SYSTEM:NAME must match as a whole, and anything else may match a part of a name.
    const bool whole = operand.find(':') != std::string::npos;
    size_t count = 0;
    for (const Category& category : kCategories) {
      count += list_if_allowed(category, whole ? operand : "*" + operand + "*", context);
    }
    return count;
  }

  size_t list_if_allowed(const Category& category, const std::string& glob,
                         Context& context) const {
    try {
      return list(category, glob, context.out);
    } catch (const Error& error) {
      context.messages.note("{}", error.what());
      return 0;
    }
  }

  size_t list(const Category& category, const std::string& glob, Output& out) const {
    std::vector<events::ListedEvent> events = events::list_events(category.kind);
    std::erase_if(events, [&](const events::ListedEvent& event) {
      return !is_of_wanted_pmu(event) ||
             (!matches_glob(glob, event.name) && !matches_glob(glob, event.alias));
    });
    for (const events::ListedEvent& event : events) {
      if (raw_dump_) {
        out.print("{} ", event.name);
      } else {
        print_row(event.alias.empty() ? event.name : event.name + " OR " + event.alias,
                  category.label, out);
        print_details(event, out);
      }
    }
    return events.size();
  }

  void print_details(const events::ListedEvent& event, Output& out) const {
    if ((describes_ || describes_fully_) && !event.description.empty()) {
      const bool with_mask = describes_fully_ && !event.selection.empty();
      out.print("       [{}{}]\n", event.description, with_mask ? ": " + event.selection : "");
    }
    if (shows_encodings_ && !event.encoding.empty()) out.print("        {}\n", event.encoding);
  }

  static void print_row(std::string_view name, std::string_view label, Output& out) {
    out.print("  {:<50} [{}]\n", name, label);
  }

  bool raw_dump_ = false;
  bool describes_ = false;
  bool describes_fully_ = false;
  bool shows_encodings_ = false;
  std::string core_pmu_;
  std::string unit_;
};

}  // namespace

const CommandInfo kListCommand = {
    .name = "list",
    .operands = {"[hw|sw|cache|pmu|tracepoint|pfm|GLOB]...", Completion::Choice},
    .operand_choices = [] { return choice_names(kCategories); },
    .summary = "Show the events that this machine has, for -e",
    .examples =
        "kvmprof list hw sw\n"
        "kvmprof list 'kvm:*'",
    .paged = true,
    .make = make_command<ListCommand>,
};

}  // namespace kvmprof::cli
