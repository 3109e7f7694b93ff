#include <set>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/resolve/dso.h"
#include "kvmprof/resolve/session.h"
#include "kvmprof/symbols/elf_file.h"
#include "kvmprof/symbols/kernel_facts.h"

#include "commands.h"

namespace kvmprof {
namespace {

class IgnoreSamples : public SampleSink {
 public:
  void on_sample(const ResolvedSample& /*sample*/) override {}
};

void print_entry(const BuildId& id, std::string_view path, Output& out) {
  out.print("{:<40} {}\n", id.hex(), printable(path));
}

// The session has taken their ids from wherever the recording has them: table, maps or extensions.
void print_files_with_hits(Session& session, Output& out) {
  IgnoreSamples sink;
  session.run(sink);
  std::set<std::pair<std::string_view, BuildId>> printed;
  const auto& frames = session.stacks().frames;
  for (size_t index = 0; index < frames.size(); ++index) {
    const Dso* dso = frames[static_cast<FrameId>(index)].dso;
    if (dso == nullptr) continue;
    const Dso::Description& file = dso->description();
    if (printed.emplace(*file.path, file.build_id).second)
      print_entry(file.build_id, *file.path, out);
  }
}

class BuildIdListCommand : public Command {
 public:
  void declare(Options& options) override {
    options.value("-i,--input", "FILE", "a recording or an ELF file; - is standard input", input_);
    options.flag("-H,--with-hits", "list only the files that samples fell in", with_hits_);
    options.flag("-k,--kernel", "show the build id of the running kernel", kernel_);
    options.flag("-f,--force", "accepted for perf's sake: any user's file is read", [](bool) {});
  }

  int run(const Arguments& /*operands*/, Context& context) override {
    const std::string& path = input_.empty() ? context.default_file : input_;
    if (kernel_) {
      print_alone(kernel_build_id(), "the running kernel", context.out);
    } else if (const auto elf = path == "-" ? nullptr : ElfFile::open(open_regular_file(path))) {
      print_alone(elf->build_id(), printable(path), context.out);
    } else {
      print_recording(path, context);
    }
    return 0;
  }

 private:
  static void print_alone(const BuildId& id, std::string_view owner, Output& out) {
    if (id.empty()) fail("{} has no build id", owner);
    out.print("{}\n", id.hex());
  }

  void print_recording(const std::string& path, Context& context) const {
    Session session(path, {.stacks = false}, context.notes);
    const Metadata& metadata = session.metadata();
    if (with_hits_ || metadata.file.unfinished || !metadata.file.has(Feature::BuildIds)) {
      return print_files_with_hits(session, context.out);
    }
    for (const BuildIdEntry& entry : metadata.build_ids) {
      print_entry(entry.build_id, entry.path, context.out);
    }
  }

  std::string input_;
  bool with_hits_ = false;
  bool kernel_ = false;
};

}  // namespace

const CommandInfo kBuildIdListCommand = {
    .name = "buildid-list",
    .summary = "Show the build ids of the files in a recording",
    .examples = "kvmprof buildid-list\nkvmprof buildid-list -i /usr/bin/qemu-system-x86_64",
    .make = make_command<BuildIdListCommand>,
};

}  // namespace kvmprof
