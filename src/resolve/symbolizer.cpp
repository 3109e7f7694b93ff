#include "kvmprof/resolve/symbolizer.h"

#include <absl/container/flat_hash_set.h>

#include "kvmprof/base/text.h"
#include "kvmprof/resolve/dso.h"
#include "kvmprof/symbols/demangle.h"

namespace kvmprof {
namespace {

std::optional<Dso::Hit> find_symbol(const Frame& frame) {
  if (frame.role == FrameRole::Returning) {
    // After a call that never returns, the next address belongs to another function or to none.
    if (const auto call = frame.dso->symbol_at(frame.place - 1); call && call->symbol->sized) {
      return Dso::Hit{call->symbol, call->offset + 1};
    }
  }
  return frame.dso->symbol_at(frame.place);
}

}  // namespace

void Symbolizer::load_symbols() {
  absl::flat_hash_set<const Dso*> seen = {nullptr};
  std::vector<const Dso*> dsos;
  for (const Frame& frame : stacks_.frames.values()) {
    if (seen.insert(frame.dso).second) dsos.push_back(frame.dso);
  }
  workers_.for_each(dsos.size(), [&](size_t item, size_t) { dsos[item]->symbols(); });
}

Site Symbolizer::site(FrameId frame) {
  if (index_of(frame) >= sites_.size()) sites_.resize(stacks_.frames.size());
  std::optional<Site>& site = sites_[index_of(frame)];
  if (!site) site = resolve(stacks_.frames[frame]);
  return *site;
}

Site Symbolizer::resolve(const Frame& frame) {
  if (!frame.dso) return {functions_.intern({.start = frame.place, .mode = frame.mode})};
  const Dso::Description& dso = frame.dso->description();
  const auto hit = find_symbol(frame);
  if (!hit) {
    return {functions_.intern({dso.short_name, {}, frame.place - dso.load_address, frame.mode})};
  }
  return {functions_.intern({dso.short_name, hit->symbol->name, hit->symbol->start, frame.mode}),
          hit->offset};
}

std::string_view Symbolizer::name(FunctionId id) {
  if (functions_[id].symbol.empty()) return {};
  if (index_of(id) >= names_.size()) names_.resize(functions_.size());
  std::string& name = names_[index_of(id)];
  if (name.empty()) name = printable(demangle(functions_[id].symbol));
  return name;
}

}  // namespace kvmprof
