#include <algorithm>
#include <array>
#include <filesystem>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/export/export_formats.h"

#include "commands.h"
#include "options/common_options.h"
#include "options/reading/input_samples.h"

namespace kvmprof::cli {
namespace {

struct ExportFormat {
  std::string_view name;
  std::string_view ending;
  // A format either writes or draws.
  void (*write)(analysis::SampleSelection& samples, const analysis::StackLevels& levels,
                output::ExportFile& out);
  void (*draw)(const analysis::FlameTimeline& timeline, std::string_view title,
               output::ExportFile& out);
  bool knows_threads = false;  // otherwise only a frame's name can tell them apart
  bool has_lines = false;
};

// Of rows with the same name, the first serves a file with any other ending.
constexpr std::array kFormats = {
    ExportFormat{"flamegraph", ".html", nullptr, output::write_flame_html},
    ExportFormat{"flamegraph", ".svg", nullptr, output::write_flame_svg},
    ExportFormat{"folded", ".folded", output::write_folded},
    ExportFormat{"pprof", ".pb.gz", output::write_pprof, nullptr, true, true},
    ExportFormat{"firefox", ".json", output::write_firefox, nullptr, true},
    ExportFormat{"firefox", ".json.gz", output::write_firefox, nullptr, true},
};

ChoiceNames list_formats(std::string_view ExportFormat::* field) {
  ChoiceNames words;
  for (const ExportFormat& format : kFormats) {
    if (words.empty() || words.back() != format.*field) words.push_back(format.*field);
  }
  return words;
}

const ExportFormat& choose_format(std::string_view name, std::string_view path) {
  if (name.empty() && path == OutputFile::kStandardOutput) name = "folded";
  for (const ExportFormat& format : kFormats) {
    if (path.ends_with(format.ending) && (name.empty() || name == format.name)) return format;
  }
  if (name.empty()) {
    fail_usage("cannot tell the format of {}: end its name with one of {}, or give --format",
               printable(path), join(list_formats(&ExportFormat::ending), ", "));
  }
  const auto* const named = std::ranges::find(kFormats, name, &ExportFormat::name);
  if (named == kFormats.end()) refuse_choice(name, list_formats(&ExportFormat::name));
  return *named;
}

// Without folders, as pictures get passed around.
std::string title_of(const ChosenInputs& inputs) {
  std::string_view name = inputs.name();
  if (inputs.are_several()) consume_suffix(name, "/");
  return name == "-" ? "standard input"
                     : printable(std::filesystem::path(name).filename().string());
}

void note_gaps(const analysis::SampleSelection& samples, std::string_view name,
               Diagnostics& diagnostics, Messages& messages) {
  samples.filter().note_unknown_vms(diagnostics);
  samples.name_coverage().note_unnamed(samples.store(), diagnostics);
  if (samples.size() == 0) messages.note("{} has no samples to show", name);
}

class ExportCommand : public Command {
 public:
  // Viewers open a source file by its path.
  ExportCommand() { reading_.resolver.naming.full_source_paths = true; }

  void declare(Options& options) override {
    options.value("-o,--output", kFileValue,
                  "where to write (default: standard output); its ending gives the format",
                  output_);
    options.words("--format", "NAME", "the format: {}", list_formats(&ExportFormat::name),
                  [this](auto name) { format_ = name; });
    options.value("-e,--event", "NAME", "only this event; may be repeated (default: all)",
                  [this](auto name) { events_.emplace_back(name); });
    options.repeatable();
    options.value("--base", kFileValue,
                  "colour a flame graph by its difference from this recording or folder", base_);
    options.words("--levels", "KEYS", "put these keys between the VM and the command: {}",
                  analysis::stack_level_names(), parse_into(levels_, analysis::parse_stack_levels));
    options.yield_abbreviations();
    options.flag("--wall-clock", "show each thread's running and waiting time together",
                 wall_clock_);
    options.yield_abbreviations();
    reading_.declare(options);
    conditions_.declare_labels(options);
    conditions_.declare_hosts(options);
    options.flag("-U,--hide-unresolved", "leave out code that has no name",
                 reading_.filter.hide_unnamed);
    declare_no_pager(options, no_pager_);
  }

  int run(const Arguments& operands, Context& context) override {
    if (base_ == "-" && reading_.input.empty() && operands.empty())
      reading_.input = context.default_file;
    const ChosenInputs inputs(input_paths(reading_.input, operands, context), conditions_,
                              context.messages);
    reading_.input = inputs.name();
    reading_.complete(context);
    const ExportFormat& format = choose_format(format_, output_);
    std::optional<ChosenInputs> base;
    if (!base_.empty()) {
      check_base(format);
      protect(base.emplace(Arguments{base_}, conditions_, context.messages));
    }
    protect(inputs);
    const bool is_packed = format.ending.ends_with(".gz") || output_.ends_with(".gz");
    if (output_ == OutputFile::kStandardOutput && !is_packed && !no_pager_) context.open_pager();
    output::ExportFile out(output_, is_packed ? output::ExportFile::Packing::Gzip
                                              : output::ExportFile::Packing::Plain);

    reading_.resolver.kernel_files.offered_to_several = !base_.empty();
    InputSamples stream(inputs, reading_, {.needs_lines = format.has_lines}, context.diagnostics,
                        context.messages);
    analysis::SampleSelection samples(stream, reading_.filter, events_);
    if (wall_clock_) {
      // Two recordings have no tids in common.
      using enum analysis::WallClock::Threads;
      samples.use_wall_clock(format.knows_threads || !base_.empty() ? ByCommand : ByCommandAndTid);
    }
    if (!format.draw) {
      format.write(samples, levels_, out);
    } else if (!base) {
      format.draw(analysis::FlameTimeline(samples, nullptr, levels_), title_of(inputs), out);
    } else {
      format.draw(compare_with_base(samples, stream, *base, context),
                  fmt::format("{} compared with {}", title_of(inputs), title_of(*base)), out);
    }
    const std::optional<uint64_t> size = out.finish();

    note_gaps(samples, reading_.input, context.diagnostics, context.messages);
    if (output_ != OutputFile::kStandardOutput) {
      context.messages.note("{}{} written to {}", count_of(samples.size(), "sample"),
                            size ? ", " + human_size(*size) : "", output_);
    }
    return 0;
  }

 private:
  void protect(const ChosenInputs& inputs) const {
    if (output_ != OutputFile::kStandardOutput && inputs.lists(output_))
      fail_usage("{} is the recording; choose another file with -o", output_);
  }

  void check_base(const ExportFormat& format) const {
    if (!format.draw) fail_usage("--base is for flame graphs; give -o FILE.html or -o FILE.svg");
    if (base_ == "-" && reading_.input == "-") fail_usage("standard input can be read only once");
  }

  analysis::FlameTimeline compare_with_base(analysis::SampleSelection& samples,
                                            const InputSamples& stream, const ChosenInputs& inputs,
                                            Context& context) const {
    Diagnostics diagnostics(context.diagnostics, base_);
    InputSamples base_stream(inputs, reading_, {}, diagnostics, context.messages);
    // The base's events may have other names, and are chosen by pairing.
    analysis::SampleSelection base(base_stream, reading_.filter, {});
    if (wall_clock_) base.use_wall_clock(analysis::WallClock::Threads::ByCommand);
    analysis::FlameTimeline timeline(samples, &base, levels_);
    note_gaps(base, base_ + ": it", diagnostics, context.messages);
    ksyms::note_unused(
        ksyms::unused_by_all({stream.unused_guest_files(), base_stream.unused_guest_files()}),
        context.diagnostics);
    return timeline;
  }

  ReadingOptions reading_;
  InputConditions conditions_;
  std::string base_;
  std::string output_{OutputFile::kStandardOutput};
  std::string format_;
  analysis::StackLevels levels_;
  bool wall_clock_ = false;
  bool no_pager_ = false;
  std::vector<std::string> events_;
};

}  // namespace

const CommandInfo kExportCommand = {
    .name = "export",
    .operands = kInputOperands,
    .summary = "Write a recording as a flame graph, or for other viewers",
    .examples =
        "kvmprof export -o flame.html\n"
        "kvmprof export --base perf.data.old -o change.svg\n"
        "kvmprof export --vm web1 > web1.folded\n"
        "kvmprof export --levels host -o fleet.html recordings/\n"
        "kvmprof export --wall-clock -o wall.html\n"
        "kvmprof export --event cycles -o cycles.pb.gz\n"
        "kvmprof export --guestroot web1=/mnt/web1 -o profile.json.gz",
    .guest_options = GuestOptions::Offered::KernelsAndRoots,
    .make = make_command<ExportCommand>,
};

}  // namespace kvmprof::cli
