#include "kvmprof/base/text.h"
#include "kvmprof/record/recorder.h"

#include "commands.h"
#include "options/reading/exit_options.h"
#include "options/recording/recording_options.h"

namespace kvmprof::cli {
namespace {

bool is_empty(const events::TargetSettings& targets) {
  return targets.pids.empty() && targets.tids.empty() && !targets.user && targets.vms.empty();
}

class ExitsRecordCommand : public Command {
 public:
  void declare(Options& options) override {
    options.stop_at_first_operand();
    declare_exit_recording(options, settings_);
    declare_output(options, settings_, quiet_);
  }

  bool is_quiet() const override { return quiet_; }

  int run(const Arguments& operands, Context& context) override {
    complete_exit_recording(settings_, context);
    if (settings_.output.empty()) settings_.output = context.default_file;
    settings_.command = operands;
    // perf records the command alone, which is mostly a `sleep` that has no exits.
    if (!context.kvm && is_empty(settings_.targets)) settings_.targets.all_cpus = true;

    const record::RecordSummary summary = record::record(settings_, context.diagnostics);
    context.messages.note("{}, {} lost, {} written to {}",
                          count_of(summary.host_samples + summary.guest_samples, "event"),
                          summary.lost, human_size(summary.size), summary.destination);
    return summary.exit_status;
  }

 private:
  record::RecordSettings settings_;
  bool quiet_ = false;
};

}  // namespace

const CommandInfo kExitsRecordCommand = {
    .name = "exits record",
    .operands = {"[-- COMMAND [ARGUMENTS]]", Completion::Program},
    .summary = "Record every exit from a guest to the host, and the scheduling of its vCPUs",
    .examples =
        "kvmprof exits record -- sleep 10\n"
        "kvmprof exits record --vm web1 -- sleep 10\n"
        "kvmprof kvm stat record -p 1234",
    .guest_options = GuestOptions::Offered::Kernels,
    .make = make_command<ExitsRecordCommand>,
};

}  // namespace kvmprof::cli
