#include "commands.h"
#include "options/reading/exit_options.h"
#include "options/reading/reading_options.h"

namespace kvmprof::cli {
namespace {

class ExitsReportCommand : public Command {
 public:
  void declare(Options& options) override {
    reading_.declare_input(options);
    declare_jobs(options, reading_.session.jobs);
    options.value("-p,--pid", "LIST", "only the VMs of these processes",
                  [this](std::string_view text) { reading_.filter.pids = id_list_value(text); });
    table_.declare(options);
    declare_force(options);
    options.value("--symfs", kFolderValue, "look for the host's files under DIR",
                  reading_.session.paths.symfs);
  }

  int run(const Arguments& /*operands*/, Context& context) override {
    reading_.complete(context);
    table_.complete(context, reading_.session);
    table_.name_targets(reading_.filter.pids, reading_.filter.vms);
    table_.exits.filter = reading_.filter;
    table_.exits.filter.guests = true;

    read({}, context);
    if (!profile_->late_gaps().empty()) read_again(context);
    output::print_exits(*profile_, table_.report, context.out);
    context.out.flush();
    profile_->note_shortcomings(context.diagnostics);
    if (session_->vms().empty()) {
      context.diagnostics.add(
          "no guest ran in what was recorded; record with -a, --vm or a VMM's -p");
    }
    return 0;
  }

 private:
  void read(std::vector<analysis::LossGap> foreknown, Context& context) {
    profile_.reset();
    session_.emplace(reading_.input, reading_.session, context.diagnostics);
    profile_.emplace(table_.exits, *session_, std::move(foreknown));
    session_->run(*profile_);
    profile_->settle();
  }

  void read_again(Context& context) {
    if (reading_.input != "-" && session_->reader().statistics().bytes_total > 0) {
      return read(profile_->late_gaps(), context);
    }
    context.diagnostics.add(
        "losses were told too late to be heeded in a stream, so a few times may be too long; "
        "save it and read the file");
  }

  ReadingOptions reading_;
  ExitTableOptions table_;
  std::optional<resolve::Session> session_;
  std::optional<analysis::ExitProfile> profile_;
};

}  // namespace

const CommandInfo kExitsReportCommand = {
    .name = "exits report",
    .summary = "Show where each vCPU's time went, and why and from which code guests exit",
    .examples =
        "kvmprof exits report\n"
        "kvmprof exits report --vm web1 --sort reason,sym\n"
        "kvmprof kvm stat report --event ioport -k time",
    .paged = true,
    .guest_options = GuestOptions::Offered::Kernels,
    .make = make_command<ExitsReportCommand>,
};

}  // namespace kvmprof::cli
