#include "kvmprof/resolve/store/symbolizer.h"

#include <algorithm>
#include <optional>

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/symbols/elf/demangle.h"

namespace kvmprof::resolve {
namespace {

std::optional<Dso::Hit> find_symbol(const Frame& frame) {
  if (frame.role == FrameRole::Returning) {
    // After a call that never returns, the next address belongs to another function or to none.
    if (const auto call = frame.dso->symbol_at(frame.dso_offset - 1);
        call && call->symbol->is_sized()) {
      return Dso::Hit{call->symbol, call->offset + 1};
    }
  }
  return frame.dso->symbol_at(frame.dso_offset);
}

std::optional<Dso::Code> find_code(const Frame& frame) {
  if (!frame.dso) return std::nullopt;
  return frame.dso->code_at(frame.dso_offset - (frame.role == FrameRole::Returning ? 1 : 0));
}

}  // namespace

void Symbolizer::load_symbols(std::span<const FrameId> frames, std::span<const FrameId> expanded) {
  // DWARF takes longest, and so starts first.
  std::vector<std::vector<FrameId>> expanded_by_dso;
  absl::flat_hash_map<const Dso*, size_t> places;
  for (const FrameId id : expanded) {
    const Frame& frame = stacks_.frames[id];
    if (!frame.dso || !expands(frame) || !given_levels(id).empty()) continue;
    const auto [place, is_new] = places.try_emplace(frame.dso, places.size());
    (is_new ? expanded_by_dso.emplace_back() : expanded_by_dso[place->second]).push_back(id);
  }
  absl::flat_hash_set<const Dso*> seen = {nullptr};
  std::vector<const Dso*> dsos;
  for (const FrameId frame : frames) {
    const Dso* const dso = stacks_.frames[frame].dso;
    if (seen.insert(dso).second) dsos.push_back(dso);
  }
  workers_.for_each(places.size() + dsos.size(), [&](size_t item, size_t) {
    if (item >= places.size()) {
      dsos[item - places.size()]->symbols();
      return;
    }
    for (const FrameId frame : expanded_by_dso[item]) {
      if (const auto code = find_code(stacks_.frames[frame]))
        code->binary->index_inlined_calls(code->address);
    }
  });
}

void Symbolizer::prefetch(std::span<const FrameId> frames) const {
  for (const FrameId frame : frames) sites_.prefetch(index_of(frame));
  for (const FrameId frame : frames) {
    if (index_of(frame) < sites_.size())
      names_.prefetch(index_of(sites_[index_of(frame)].function));
  }
}

bool Symbolizer::expands(const Frame& frame) const {
  using enum NamingSettings::Inlining;
  return settings_.inlining == InAllFrames ||
         (settings_.inlining == InUnwoundFrames && frame.role == FrameRole::Unwound);
}

Site Symbolizer::site(FrameId frame) {
  KnownSite& known = sites_.reach(index_of(frame));
  if (known.offset != KnownSite::kUnknown) return {known.function, known.offset};
  const Site site = resolve(stacks_.frames[frame]);
  known = {site.function, static_cast<uint32_t>(std::min<uint64_t>(site.offset, known.offset))};
  return site;
}

Site Symbolizer::resolve(const Frame& frame) {
  if (!frame.dso) return {functions_.intern({.start = frame.dso_offset, .mode = frame.mode})};
  const Dso::Description& dso = frame.dso->description();
  const auto hit = find_symbol(frame);
  if (!hit) return resolve_unnamed(frame);
  return {functions_.intern({dso.short_name.get(), hit->symbol->name(),
                             frame.dso->start_of(*hit->symbol), frame.mode}),
          hit->offset};
}

Site Symbolizer::resolve_unnamed(const Frame& frame) {
  const Dso::Description& dso = frame.dso->description();
  const uint64_t inside = frame.dso_offset - (frame.role == FrameRole::Returning ? 1 : 0);
  const auto known = settings_.group_unnamed ? frame.dso->function_start(inside) : std::nullopt;
  const uint64_t start = known.value_or(frame.dso_offset);
  return {functions_.intern({.dso = dso.short_name.get(),
                             .start = start - dso.load_address,
                             .mode = frame.mode,
                             .grouped = known.has_value()}),
          frame.dso_offset - start};
}

std::vector<InlineFrame> Symbolizer::levels(FrameId frame, Lines lines) {
  if (const std::span<const InlineFrame> given = given_levels(frame); !given.empty()) {
    std::vector<InlineFrame> levels(given.begin(), given.end());
    if (lines == Lines::Read) return levels;
    for (InlineFrame& level : levels) level = {level.function};
    return levels;
  }
  const Frame& sampled = stacks_.frames[frame];
  const auto code = expands(sampled) ? find_code(sampled) : std::nullopt;
  if (!code) return {own_level(frame, lines)};

  const bool reads_lines = lines == Lines::Read;
  const FunctionId outermost = site(frame).function;
  std::vector<InlineFrame> levels;
  symbols::SourceLine source =
      reads_lines ? code->binary->source_line(code->address) : symbols::SourceLine();
  for (const symbols::InlinedCall& call : code->binary->inlined_calls(
           code->address, reads_lines ? symbols::CallSites::Read : symbols::CallSites::Skip)) {
    Function inlined = functions_[outermost];
    inlined.symbol = call.name;
    inlined.inlined = true;
    levels.push_back(level(functions_.intern(inlined), std::exchange(source, call.call_site)));
  }
  levels.push_back(level(outermost, source));
  return levels;
}

InlineFrame Symbolizer::own_level(FrameId frame, Lines lines) {
  if (const auto given = given_levels(frame); lines == Lines::Read && !given.empty())
    return {given.back().function, given.front().file, given.front().line};
  const auto code = lines == Lines::Read ? find_code(stacks_.frames[frame]) : std::nullopt;
  return level(site(frame).function,
               code ? code->binary->source_line(code->address) : symbols::SourceLine());
}

InlineFrame Symbolizer::level(FunctionId function, symbols::SourceLine source) {
  if (source.file.empty()) return {function};
  const std::string_view file = settings_.full_source_paths ? source.file : base_name(source.file);
  return {function, files_.intern(printable(file)), source.line};
}

void Symbolizer::give_names(FrameId frame, uint64_t offset, std::span<const InlineFrame> levels) {
  given_ranges_.resize(stacks_.frames.size());
  sites_.reach(index_of(frame)) = {levels.back().function, static_cast<uint32_t>(std::min<uint64_t>(
                                                               offset, KnownSite::kUnknown - 1))};
  const auto start = static_cast<uint32_t>(given_levels_.size());
  given_levels_.insert(given_levels_.end(), levels.begin(), levels.end());
  given_ranges_[index_of(frame)] = {start, static_cast<uint32_t>(given_levels_.size())};
}

std::span<const InlineFrame> Symbolizer::given_levels(FrameId frame) const {
  if (index_of(frame) >= given_ranges_.size()) return {};
  const Range<uint32_t> range = given_ranges_[index_of(frame)];
  return std::span(given_levels_).subspan(range.start, range.size());
}

std::string_view Symbolizer::make_name(FunctionId id) {
  const Function& function = functions_[id];
  std::string_view& name = names_[index_of(id)];
  if (!function.has_label()) return name = "";
  return name = name_storage_.emplace_back(
             function.symbol.empty()
                 ? fmt::format("{}+{:#x}", base_name(*function.dso), function.start)
                 : shown_name(function.symbol, perfdata::is_kernel(function.mode)));
}

std::string Symbolizer::shown_name(std::string_view symbol, bool in_kernel) const {
  const bool demangles =
      in_kernel ? settings_.demangle_kernel.value_or(settings_.demangle) : settings_.demangle;
  return printable(demangles ? symbols::demangle(symbol) : symbol);
}

}  // namespace kvmprof::resolve
