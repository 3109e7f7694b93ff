#include "kvmprof/analysis/annotate/annotation.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include <fmt/core.h>

#include "kvmprof/analysis/annotate/listing.h"
#include "kvmprof/base/text.h"
#include "kvmprof/resolve/store/dso.h"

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

std::string flattened(std::string_view source_line) {
  std::string line(trim(source_line));
  std::ranges::replace(line, '\t', ' ');
  return printable(line);
}

// objdump's column, which has room for seven bytes.
std::string encoding_of(Bytes bytes) {
  std::string text;
  for (const auto byte : bytes) text += fmt::format("{:02x} ", static_cast<unsigned>(byte));
  return fmt::format("{:<24}", text);
}

}  // namespace

double Annotation::share_of(const Counts& counts) const {
  return percent_type.by_hits ? percent(counts.samples, whole.samples)
                              : percent(counts.period, whole.period);
}

bool SampledFunction::is_called(std::string_view name, resolve::Symbolizer& symbolizer) const {
  return name == symbolizer.function(function).symbol || name == symbolizer.name(function);
}

bool SampledFunction::is_same_code(const SampledFunction& other) const {
  const auto table_of = [](const resolve::Dso* file) { return file ? file->symbols() : nullptr; };
  return function == other.function && table_of(dso) == table_of(other.dso);
}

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
    function.of_event = profile.total(event);
    function.by_offset[store.symbolizer().site(frame).offset] += counts;
  }
  std::ranges::stable_sort(functions, std::greater(),
                           [](const SampledFunction& each) { return each.total.period; });
  return functions;
}

void Annotator::add_lines(const Listing& listing, const SampledFunction& sampled,
                          Annotation& annotation) {
  const ElfAddress start = listing.instructions.front().address;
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
      const auto text = sources_.text_of(source, *listing.binary, settings_.symfs);
      heading.text = text ? flattened(*text) : fmt::format("{}:{}", *level.file, level.line);
    }
    previous = level;
    line.text = instruction.text;
    if (settings_.encodings) line.encoding = encoding_of(instruction.bytes);
    line.tally = counts_within(sampled, instruction.address - start, instruction.bytes.size());
    annotation.lines.push_back(std::move(line));
  }
}

Annotator::Annotator(resolve::SymbolStore& store, AnnotationSettings settings)
    : store_(store),
      settings_(std::move(settings)),
      sources_(settings_.prefix, settings_.stripped_folders) {}

Annotation Annotator::annotate(const SampledFunction& sampled) {
  Annotation annotation{.function = sampled.function,
                        .path = sampled.dso ? sampled.dso->description().path.get() : nullptr,
                        .total = sampled.total,
                        .percent_type = settings_.percent_type,
                        .whole = settings_.percent_type.global ? sampled.of_event : sampled.total};
  if (sampled.dso && sampled.dso->description().remains) {
    annotation.why_no_code = "several recordings are merged by name; annotate just one of them";
    return annotation;
  }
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
