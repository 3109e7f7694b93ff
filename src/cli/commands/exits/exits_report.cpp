#include "kvmprof/base/error.h"

#include "commands.h"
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
  }

  int run(const Arguments& /*operands*/, Context& context) override {
    reading_.complete(context);
    table_.complete(context, reading_.resolver);
    table_.name_targets(reading_.filter.pids, reading_.filter.vms);
    table_.exits.filter = reading_.filter;
    table_.exits.filter.guests = true;

    read_exits(reading_, table_.exits, context,
               [&](const analysis::ExitProfile& profile, resolve::SymbolStore& store) {
                 report(profile, store, context);
               });
    return 0;
  }

 private:
  void report(const analysis::ExitProfile& profile, const resolve::SymbolStore& store,
              Context& context) const {
    if (table_.report.splits_times && !profile.knows_vmm_time()) {
      fail(
          "the recording does not tell the VMM's time from KVM's; make one with 'kvmprof exits "
          "record'");
    }
    output::print_exits(profile.figures(), table_.report, context.out);
    const bool lists_takers = table_.lists_takers.value_or(false);
    if (lists_takers && profile.knows_takers()) output::print_steal(profile.figures(), context.out);
    context.out.flush();
    if (lists_takers && !profile.knows_takers()) {
      context.messages.note(
          "the recording does not tell who ran while vCPUs waited; make one with 'kvmprof exits "
          "record'");
    }
    profile.note_shortcomings(context.diagnostics);
    if (store.vms().empty())
      context.messages.note(
          "no guest ran in what was recorded; record with -a, --vm or a VMM's -p");
  }

  ReadingOptions reading_;
  ExitTableOptions table_;
};

}  // namespace

const CommandInfo kExitsReportCommand = {
    .name = "exits report",
    .summary = "Show where each vCPU's time went, and why and from which code guests exit",
    .examples =
        "kvmprof exits report\n"
        "kvmprof exits report --vm web1 --sort reason,sym\n"
        "kvmprof exits report --steal --sort reason,device --split\n"
        "kvmprof kvm stat report --event ioport -k time",
    .paged = true,
    .guest_options = GuestOptions::Offered::Kernels,
    .make = make_command<ExitsReportCommand>,
};

}  // namespace kvmprof::cli
