#include <chrono>
#include <utility>

#include <fmt/chrono.h>

#include "kvmprof/base/os/descriptor_limit.h"
#include "kvmprof/base/text.h"
#include "kvmprof/events/open/signals.h"
#include "kvmprof/live/live_reader.h"
#include "kvmprof/tui/views/live_screen.h"

#include "commands.h"
#include "options/reading/exit_options.h"
#include "options/reading/reading_options.h"

namespace kvmprof::cli {
namespace {

void print_time_of_day(TextBuffer& out) {
  using namespace std::chrono;
  const system_clock::time_point now = system_clock::now();
  out.print("{:%T}.{:06}", fmt::localtime(system_clock::to_time_t(now)),
            now.time_since_epoch() % 1s / 1us);
}

class ExitsLiveCommand : public Command {
 public:
  void declare(Options& options) override {
    declare_exit_recording(options, recording_);
    table_.declare(options);
    options.value("-d,--display", "SECONDS", "the time between tables (default: 1)",
                  parse_into(interval_, live::interval_value));
    options.value("-E,--entries", "ROWS", "show only so many rows",
                  integer_into(table_.report.max_rows, 1, UINT32_MAX));
    options.value("--duration", "MICROSECONDS",
                  "also list each exit that takes longer, but no halt",
                  [this](auto text) { slow_ns_ = 1000 * integer_value(text, 0, UINT32_MAX); });
    options.inert("-v,--verbose", "all that goes wrong is told anyway");
    options.yield_abbreviations();
    options.inert("--proc-map-timeout", "a process's maps are always read whole",
                  Options::Value::Required, "MS");
    options.yield_abbreviations();
  }

  int run(const Arguments& /*operands*/, Context& context) override {
    complete(context);
    record::LiveRecorder recorder(recording_, context.diagnostics);
    raise_descriptor_limit();  // each program that was hit stays open
    show_tables(recorder, context);
    recorder.stop();
    return 0;
  }

 private:
  void complete(const Context& context) {
    table_.complete(context, resolver_);
    table_.name_targets(recording_.targets.pids, recording_.targets.vms);
    complete_exit_recording(recording_, context);
    complete_resolver(resolver_, context);
    table_.exits.is_live = true;
    if (slow_ns_ == 0) return;
    table_.exits.on_exit = [this](const analysis::GuestExit& exit, uint64_t end, uint64_t time) {
      const bool halts = exit.reason != nullptr && exit.reason->halts;
      if (time > slow_ns_ && !halts) output::print_slow_exit(exit, end, time, slow_exits_);
    };
  }

  void show_tables(record::LiveRecorder& recorder, Context& context) {
    const events::Signals signals;
    live::LiveReader live(recorder, resolver_, interval_, context.diagnostics);
    analysis::ExitProfile profile(table_.exits, live.resolver().store());
    tui::LiveScreen screen(context.out);
    context.messages.latest_notes();
    while (!live.has_ended()) {
      live.wait(signals.fd());
      if (signals.take_stop_request() || screen.was_told_to_quit()) return;
      live.read_into(profile);
      if (!live.is_due() && !live.has_ended()) continue;
      profile.settle();
      show(profile, screen, context);
      // The profile copies from the ending epoch's store, which must last until then.
      const std::shared_ptr<resolve::SymbolStore> earlier = live.resolver().epoch();
      live.resolver().start_epoch();
      profile.start_over(live.resolver().store());
      live.start_interval();
    }
  }

  void show(const analysis::ExitProfile& profile, tui::LiveScreen& screen, Context& context) {
    Diagnostics& diagnostics = context.diagnostics;
    // Only once, since the share would differ each time.
    if (profile.table().count() > 0 && !std::exchange(judged_names_, true)) {
      profile.note_missing_names(diagnostics);
    }
    TextBuffer page;
    if (!table_.report.as_perf) page.put("# kvmprof exits live: ");
    print_time_of_day(page);
    if (!table_.report.as_perf) page.put('\n');
    const analysis::ExitFigures figures = profile.figures();
    output::print_exits(figures, table_.report, page);
    if (const uint64_t dropped = profile.dropped_exits(); dropped > 0) {
      page.print("# Left out: {} whose entry may have been lost\n", count_of(dropped, "exit"));
    }
    if (table_.lists_takers.value_or(!table_.report.as_perf)) output::print_steal(figures, page);
    page.put(slow_exits_.text());
    slow_exits_.clear();
    screen.show(page.text(), context.messages.latest_notes());
  }

  resolve::ResolverSettings resolver_;
  record::RecordSettings recording_;
  ExitTableOptions table_;
  std::chrono::milliseconds interval_{1000};
  uint64_t slow_ns_ = 0;
  TextBuffer slow_exits_;
  bool judged_names_ = false;
};

}  // namespace

const CommandInfo kExitsLiveCommand = {
    .name = "exits live",
    .summary = "Show the exits and the vCPUs' times of each second",
    .examples =
        "kvmprof exits live\n"
        "kvmprof exits live --vm web1 --sort reason,sym -d 5\n"
        "kvmprof kvm stat live --duration 1000",
    .guest_options = GuestOptions::Offered::Kernels,
    .make = make_command<ExitsLiveCommand>,
};

}  // namespace kvmprof::cli
