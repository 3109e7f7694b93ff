#include "kvmprof/base/text.h"
#include "kvmprof/inject/injection.h"

#include "commands.h"
#include "options/reading/reading_options.h"

namespace kvmprof::cli {
namespace {

class InjectCommand : public Command {
 public:
  void declare(Options& options) override {
    options.value("-i,--input", kFileValue, "the recording (default: standard input)",
                  settings_.input);
    options.value("-o,--output", kFileValue, "where to write (default: standard output)",
                  settings_.output);
    options.flag("-b,--build-ids",
                 "list and cache the builds that samples and their stacks fell in", lists_sampled_);
    options.flag("--buildid-all", "list and cache all builds that were mapped", lists_all_);
    options.flag("-j,--jit", "give each function of a jitdump a file, and map it; implies -b",
                 settings_.jit);
    options.value("--symfs", kFolderValue, "look for programs and dumps under DIR",
                  settings_.paths.symfs);
    options.flag("-v,--verbose", "show each build id that is added", is_verbose_);
    declare_force(options);
  }

  int run(const Arguments& /*operands*/, Context& context) override {
    using enum inject::BuildIdScope;
    settings_.build_ids = lists_all_ ? Mapped : lists_sampled_ || settings_.jit ? Sampled : None;
    settings_.paths.buildid_dir = context.buildid_dir;
    settings_.on_progress = context.show_progress;
    for (const perfdata::BuildIdEntry& entry : inject::inject(settings_, context.diagnostics)) {
      if (is_verbose_)
        context.messages.note("added {} {}", entry.build_id.hex(), printable(entry.path));
    }
    return 0;
  }

 private:
  inject::InjectionSettings settings_;
  bool lists_sampled_ = false;
  bool lists_all_ = false;
  bool is_verbose_ = false;
};

}  // namespace

const CommandInfo kInjectCommand = {
    .name = "inject",
    .summary = "Copy a recording, adding build ids or files for generated code",
    .examples =
        "kvmprof inject --jit -i perf.data -o jit.data\n"
        "kvmprof inject -b -i piped.data -o perf.data",
    .make = make_command<InjectCommand>,
};

}  // namespace kvmprof::cli
