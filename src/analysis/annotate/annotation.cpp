#include "kvmprof/analysis/annotate/annotation.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include <fmt/core.h>

#include "kvmprof/analysis/annotate/listing.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::analysis {
namespace {

// The function that holds `frame`, with no samples yet.
SampledFunction function_around(resolve::FrameId frame, resolve::SymbolStore& store) {
  const resolve::Site site = store.symbolizer().site(frame);
  const resolve::Frame& code = store.stacks().frames[frame];
  return {.function = site.function, .dso = code.dso, .dso_offset = code.dso_offset - site.offset};
}

// Tells whether `outer` is `wanted`, or what that was inlined into.
bool holds(const resolve::Function& outer, const resolve::Function& wanted) {
  if (!wanted.inlined) return outer == wanted;
  return outer.dso == wanted.dso && outer.start == wanted.start && outer.mode == wanted.mode;
}

// A kernel patches its own code, so a sample may lie inside what is one instruction in the file.
Counts counts_within(const SampledFunction& sampled, uint64_t offset, size_t size) {
  Counts counts;
  for (auto hit = sampled.by_offset.lower_bound(offset);
       hit != sampled.by_offset.end() && hit->first < offset + size; ++hit) {
    counts += hit->second;
  }
  return counts;
}

}  // namespace

std::vector<SampledFunction> sampled_functions(const Profile& profile, size_t event,
                                               resolve::SymbolStore& store) {
  std::map<resolve::FrameId, Counts> by_frame;
  profile.for_each([&](const Profile::Entry& entry, const Counts& counts) {
    if (entry.event == event && entry.selected) by_frame[entry.frame] += counts;
  });
  const auto frames = std::views::keys(by_frame);
  store.symbolizer().load_symbols(std::vector(frames.begin(), frames.end()));

  // Two builds may agree in all that names a function, but they never share a symbol table.
  std::map<std::pair<resolve::FunctionId, const symbols::SymbolTable*>, size_t> indexes;
  std::vector<SampledFunction> functions;
  for (const auto& [frame, counts] : by_frame) {
    SampledFunction around = function_around(frame, store);
    const auto [index, added] = indexes.try_emplace(
        {around.function, around.dso ? around.dso->symbols() : nullptr}, functions.size());
    if (added) functions.push_back(std::move(around));
    SampledFunction& function = functions[index->second];
    function.total += counts;
    function.by_offset[store.symbolizer().site(frame).offset] += counts;
  }
  std::ranges::stable_sort(functions, std::greater(),
                           [](const SampledFunction& each) { return each.total.period; });
  return functions;
}

// Reads the files that DWARF names, each once.
class Annotator::SourceFiles {
 public:
  // Printable, and without its indentation. Nothing when the file or the line is under no root.
  std::optional<std::string> text_of(const symbols::SourceLine& source,
                                     std::span<const std::string> roots) {
    // What lies under the same name in the current folder may be any project's.
    if (!source.file.starts_with('/') && !source.build_folder.starts_with('/')) return std::nullopt;
    const std::string path = source.file.starts_with('/')
                                 ? std::string(source.file)
                                 : fmt::format("{}/{}", source.build_folder, source.file);
    for (const std::string& root : roots) {
      const File& file = file_at(root, path);
      if (source.line == 0 || source.line > file.line_starts.size()) continue;
      std::string_view rest = std::string_view(file.text).substr(file.line_starts[source.line - 1]);
      std::string line(trim(take_until(rest, '\n')).substr(0, kMaxLineSize));
      std::ranges::replace(line, '\t', ' ');
      return printable(line);
    }
    return std::nullopt;
  }

 private:
  static constexpr uint64_t kMaxFileSize = uint64_t{16} << 20;
  static constexpr size_t kMaxBytesHeld = size_t{64} << 20;
  static constexpr size_t kMaxLineSize = 400;

  struct File {
    std::string text;
    std::vector<uint32_t> line_starts;
  };

  const File& file_at(const std::string& root, const std::string& path) {
    if (bytes_held_ > kMaxBytesHeld) {
      files_.clear();
      bytes_held_ = 0;
    }
    const auto [entry, added] = files_.try_emplace({root, path});
    File& file = entry->second;
    const UniqueFd fd = added ? symbols::SearchPaths{.symfs = root}.open(path) : UniqueFd();
    if (!fd) return file;

    // No more than the file's stated size is read, which for those of /proc is zero.
    file.text.resize(std::min(file_size(fd.get()), kMaxFileSize));
    file.text.resize(
        read_fully(fd.get(), std::as_writable_bytes(std::span(file.text))).value_or(0));
    for (std::string_view rest = file.text; !rest.empty(); take_until(rest, '\n')) {
      file.line_starts.push_back(static_cast<uint32_t>(file.text.size() - rest.size()));
    }
    bytes_held_ += file.text.size();
    return file;
  }

  std::map<std::pair<std::string, std::string>, File> files_;  // by root and path
  size_t bytes_held_ = 0;
};

void Annotator::add_lines(const Listing& listing, const SampledFunction& sampled,
                          Annotation& annotation) {
  const ElfAddress start = listing.instructions.front().address;
  // A guest's sources are looked for nowhere but under its roots.
  std::span<const std::string> roots = listing.binary->guest_roots();
  if (roots.empty()) roots = {&settings_.symfs, 1};
  resolve::InlineFrame previous;
  for (const symbols::Instruction& instruction : listing.instructions) {
    const symbols::SourceLine source =
        settings_.source ? listing.binary->source_line(instruction.address) : symbols::SourceLine();
    const resolve::InlineFrame level = store_.symbolizer().level(sampled.function, source);
    AnnotatedLine line{
        .address = instruction.address.value, .file = level.file, .line = level.line};
    if (level.line != 0 && (level.file != previous.file || level.line != previous.line)) {
      AnnotatedLine& heading = annotation.lines.emplace_back(line);
      heading.kind = AnnotatedLine::Kind::Source;
      heading.text =
          sources_->text_of(source, roots).value_or(fmt::format("{}:{}", *level.file, level.line));
    }
    previous = level;
    line.text = instruction.text;
    line.tally = counts_within(sampled, instruction.address - start, instruction.bytes.size());
    annotation.lines.push_back(std::move(line));
  }
}

Annotator::Annotator(resolve::SymbolStore& store, AnnotationSettings settings)
    : store_(store), settings_(std::move(settings)), sources_(std::make_unique<SourceFiles>()) {}

Annotator::~Annotator() = default;

Annotation Annotator::annotate(const SampledFunction& sampled) {
  Annotation annotation{.function = sampled.function, .total = sampled.total};
  resolve::Symbolizer& symbolizer = store_.symbolizer();
  const bool named = !symbolizer.function(sampled.function).symbol.empty();
  const auto hit = named && sampled.dso ? sampled.dso->symbol_at(sampled.dso_offset) : std::nullopt;
  if (!hit) {
    annotation.why_no_code = "no symbol tells where the function begins";
    return annotation;
  }
  const AddressRange dso_offsets =
      range_of(sampled.dso_offset, hit->symbol->end() - hit->symbol->start());
  const Listing listing = list_code(*sampled.dso, dso_offsets, settings_.syntax, symbolizer);
  annotation.why_no_code = listing.why_none;
  if (!listing.instructions.empty()) add_lines(listing, sampled, annotation);
  return annotation;
}

Annotation Annotator::annotate(const Profile& profile, size_t event, resolve::FunctionId function) {
  resolve::Symbolizer& symbolizer = store_.symbolizer();
  const resolve::Function wanted = symbolizer.function(function);
  for (const SampledFunction& sampled : sampled_functions(profile, event, store_)) {
    if (holds(symbolizer.function(sampled.function), wanted)) return annotate(sampled);
  }
  for (uint32_t index = 0; index < store_.stacks().frames.size(); ++index) {
    const SampledFunction caller = function_around(resolve::FrameId{index}, store_);
    if (holds(symbolizer.function(caller.function), wanted)) return annotate(caller);
  }
  return annotate({.function = function});
}

}  // namespace kvmprof::analysis
