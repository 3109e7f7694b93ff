#include <algorithm>
#include <set>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/output/archive/bundle.h"
#include "kvmprof/resolve/sample_resolver.h"
#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/symbols/elf/elf_file.h"

#include "commands.h"
#include "options/reading/default_input.h"
#include "options/reading/reading_options.h"

namespace kvmprof::cli {
namespace {

// The header's table lacks guests' programs, so a recording that may have some is read through.
bool may_have_guest_programs(const perfdata::Metadata& metadata) {
  if (metadata.traits) return metadata.traits->looks_into_guests;
  // The first release wrote no traits, and took --v for --vm.
  return std::ranges::any_of(metadata.command_line, [](std::string_view word) {
    return word.starts_with("--vm") || take_until(word, '=') == "--v";
  });
}

class BuildIdListCommand : public Command {
 public:
  void declare(Options& options) override {
    options.value("-i,--input", kFileValue, "a recording or an ELF file; - is standard input",
                  input_);
    options.flag("-H,--with-hits", "list only the files that samples fell in", with_hits_);
    options.flag("-k,--kernel", "show the build id of the running kernel", kernel_);
    options.flag("-m,--kernel-maps",
                 "show the running kernel and its modules, with their addresses", kernel_maps_);
    options.yield_abbreviations();
    declare_force(options);
    options.inert("-v,--verbose", "all that goes wrong is told anyway");
  }

  int run(const Arguments& /*operands*/, Context& context) override {
    if (kernel_maps_ && !kernel_) {
      print_kernel_maps(context);
      return 0;
    }
    const std::string path = input_.empty() && !kernel_ ? default_input(context) : input_;
    if (kernel_) {
      print_alone(ksyms::kernel_build_id(), "the running kernel", context.out);
    } else if (const auto elf =
                   path == "-" ? nullptr : symbols::ElfFile::open(open_regular_file(path))) {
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

  static void print_kernel_maps(Context& context) {
    const auto print = [&](const BuildId& id, AddressRange range, std::string_view name) {
      context.out.print("{} {:16x} {:16x} [{}]\n", id.hex(), range.start, range.end,
                        printable(name));
    };
    const std::string kallsyms = try_read_file("/proc/kallsyms").value_or("");
    const AddressRange text{ksyms::find_kallsyms_address(kallsyms, "_text").value_or(0),
                            ksyms::find_kallsyms_address(kallsyms, "_etext").value_or(0)};
    if (text.start == 0)
      context.messages.note("the kernel hides its addresses from this user; run as root");
    print(ksyms::kernel_build_id(), text, "kernel.kallsyms");
    for (const auto& module : ksyms::parse_modules(try_read_file("/proc/modules").value_or("")))
      print(ksyms::module_build_id(module.name), module.range, module.name);
  }

  void print_recording(const std::string& path, Context& context) const {
    resolve::SampleResolver resolver(
        output::open_recording_or_bundle(path, nullptr, context.diagnostics),
        {.stacks = false, .on_progress = context.show_progress}, context.diagnostics);
    const perfdata::Metadata& metadata = resolver.metadata();
    std::set<std::pair<std::string_view, BuildId>> printed;
    const auto print_once = [&](const BuildId& id, std::string_view file) {
      if (printed.emplace(file, id).second)
        context.out.print("{:<40} {}\n", id.hex(), printable(file));
    };
    resolve::SampleSink no_sink;
    const auto list = [&](const std::vector<const resolve::Dso*>& files) {
      for (const resolve::Dso* const dso : files) {
        print_once(dso->description().build_id, *dso->description().path);
      }
    };
    if (with_hits_ || metadata.file.unfinished || !metadata.file.has(perfdata::Feature::BuildIds)) {
      resolver.run(no_sink);
      list(resolver.store().hit_dsos());
    } else {
      for (const perfdata::BuildIdEntry& entry : metadata.build_ids)
        print_once(entry.build_id, entry.path);
      if (may_have_guest_programs(metadata)) resolver.run(no_sink);
    }
    if (!with_hits_) list(resolver.guest_files());
  }

  std::string input_;
  bool with_hits_ = false;
  bool kernel_ = false;
  bool kernel_maps_ = false;
};

}  // namespace

const CommandInfo kBuildIdListCommand = {
    .name = "buildid-list",
    .summary = "Show the build ids of the files in a recording",
    .examples = "kvmprof buildid-list\nkvmprof buildid-list -i /usr/bin/qemu-system-x86_64",
    .paged = true,
    .make = make_command<BuildIdListCommand>,
};

}  // namespace kvmprof::cli
