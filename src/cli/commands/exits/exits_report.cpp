#include "kvmprof/base/error.h"
#include "kvmprof/output/json/json_reports.h"

#include "commands.h"
#include "options/common_options.h"
#include "options/reading/exit_options.h"
#include "options/reading/reading_options.h"

namespace kvmprof::cli {
namespace {

class ExitsReportCommand : public Command {
 public:
  void declare(Options& options) override {
    reading_.declare_input(options);
    declare_jobs(options, reading_.resolver.jobs);
    options.value("-p,--pid", "LIST", "only the VMs of these processes",
                  parse_into(reading_.filter.pids, id_list_value));
    table_.declare(options);
    declare_force(options);
    options.value("--symfs", kFolderValue, "look for the host's files under DIR",
                  reading_.resolver.paths.symfs);
    conditions_.declare_labels(options);
    conditions_.declare_hosts(options);
    declare_json(options, as_json_);
  }

  bool prints_json() const override { return as_json_; }

  int run(const Arguments& operands, Context& context) override {
    const ChosenInputs inputs(input_paths(reading_.input, operands, context), conditions_,
                              context.messages);
    reading_.input = inputs.name();
    reading_.complete(context);
    table_.complete(context, reading_.resolver);
    table_.name_targets(reading_.filter.pids, reading_.filter.vms);
    table_.exits.filter = reading_.filter;
    table_.exits.filter.guests = true;

    if (inputs.are_several()) {
      const auto merged = merge_exits(inputs, reading_, table_.exits, context);
      report(*merged, merged->has_vms(), context);
    } else {
      read_exits(reading_, table_.exits, context,
                 [&](const analysis::ExitProfile& profile, resolve::SymbolStore& store) {
                   report(profile, !store.vms().empty(), context);
                 });
    }
    return 0;
  }

 private:
  // `exits` is an ExitProfile, or MergedExits.
  void report(const auto& exits, bool has_vms, Context& context) const {
    const analysis::ExitFigures figures = exits.figures();
    as_json_ ? output::print_exits_as_json(figures, table_.report.order, context.out)
             : print_text(figures, context);
    context.out.flush();
    exits.note_shortcomings(context.diagnostics);
    if (!has_vms) {
      context.messages.note(
          "no guest ran in what was recorded; record with -a, --vm or a VMM's -p");
    }
  }

  void print_text(const analysis::ExitFigures& figures, Context& context) const {
    if (table_.report.splits_times && !figures.knows_vmm_time) {
      fail(
          "the recording does not tell the VMM's time from KVM's; make one with 'kvmprof exits "
          "record'");
    }
    output::print_exits(figures, table_.report, context.out);
    if (!table_.lists_takers.value_or(false)) return;
    if (figures.knows_takers) return output::print_steal(figures, context.out);
    context.out.flush();
    context.messages.note(
        "the recording does not tell who ran while vCPUs waited; make one with 'kvmprof exits "
        "record'");
  }

  ReadingOptions reading_;
  InputConditions conditions_;
  ExitTableOptions table_;
  bool as_json_ = false;
};

}  // namespace

const CommandInfo kExitsReportCommand = {
    .name = "exits report",
    .operands = kInputOperands,
    .summary = "Show where each vCPU's time went, and why and from which code guests exit",
    .examples =
        "kvmprof exits report\n"
        "kvmprof exits report --vm web1 --sort reason,sym\n"
        "kvmprof exits report --steal --sort reason,device --split\n"
        "kvmprof exits report --json --sort host,vm,reason recordings/\n"
        "kvmprof kvm stat report --event ioport -k time",
    .paged = true,
    .guest_options = GuestOptions::Offered::Kernels,
    .make = make_command<ExitsReportCommand>,
};

}  // namespace kvmprof::cli
