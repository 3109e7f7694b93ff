#include <filesystem>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/disks/disk_roots.h"
#include "kvmprof/output/archive/build_archive.h"

#include "commands.h"
#include "options/common_options.h"
#include "options/reading/reading_options.h"

namespace kvmprof::cli {
namespace {

class ArchiveCommand : public Command {
 public:
  void declare(Options& options) override {
    options.flag("--bundle", "write FILE.tar.zst, which has the recording too, and which -i opens",
                 bundles_);
    options.yield_abbreviations();
    options.value("--symfs", kFolderValue, "look for the host's files under DIR", paths_.symfs);
    declare_guest_roots(options, guest_files_);
    declare_guest_disks(options, uses_noted_disks_);
    declare_guest_mount(options, guest_files_);
    declare_jobs(options, jobs_);
  }

  int run(const Arguments& operands, Context& context) override {
    if (operands.size() > 1) fail_usage("archive takes one recording");
    const std::string input = operands.empty() ? context.default_file : operands.front();
    if (input == "-") fail_usage("the archive is named after the recording; save that to a file");
    if (std::error_code none;
        bundles_ && path_exists(input) && !std::filesystem::is_regular_file(input, none)) {
      fail("--bundle takes a recording that is one file, which {} is not", printable(input));
    }
    guest_files_.guest_roots = disks::roots_from_disks(
        {input, guest_files_.guest_roots, uses_noted_disks_}, context.diagnostics);
    paths_.buildid_dir = context.buildid_dir;
    resolve::SampleResolver resolver(perfdata::open_recording(input, context.diagnostics),
                                     {.paths = paths_,
                                      .kernel_files = guest_files_,
                                      .jobs = jobs_,
                                      .on_progress = context.show_progress},
                                     context.diagnostics);

    const std::string output =
        input.substr(0, input.find_last_not_of('/') + 1) + (bundles_ ? ".tar.zst" : ".tar.bz2");
    resolve::SampleSink no_sink;
    resolver.run(no_sink);
    if (bundles_) {
      const auto [builds, size] =
          output::write_bundle(output, input, resolver.store().hit_dsos(),
                               resolver.metadata().build_ids, paths_, context.diagnostics);
      context.messages.note(
          "the recording and {}, {} written to {}; read it with: kvmprof report -i {}",
          count_of(builds, "build"), human_size(size), output, base_name(output));
      return 0;
    }
    const auto [builds, size] =
        output::write_build_archive(output, resolver.store().hit_dsos(),
                                    resolver.metadata().build_ids, paths_, context.diagnostics);
    if (builds == 0) fail("found none of the files of {} by build id", input);
    context.messages.note(
        "{}, {} written to {}; unpack it with: mkdir -p ~/.debug && tar xf {} -C ~/.debug",
        count_of(builds, "build"), human_size(size), output, base_name(output));
    return 0;
  }

 private:
  symbols::SearchPaths paths_;
  ksyms::KernelFiles guest_files_;
  bool uses_noted_disks_ = false;
  size_t jobs_ = 1;
  bool bundles_ = false;
};

}  // namespace

const CommandInfo kArchiveCommand = {
    .name = "archive",
    .operands = {"[FILE]", Completion::File},
    .summary = "Pack the programs and symbols that a recording needs on another machine",
    .examples =
        "kvmprof archive\nkvmprof archive --bundle\nkvmprof archive --guestroot web1=/mnt/web1 "
        "web1.data",
    .make = make_command<ArchiveCommand>,
};

}  // namespace kvmprof::cli
