#include "browser/zoom_stack.h"

#include <algorithm>

namespace kvmprof::tui {
namespace {

using Kind = ZoomStack::Kind;

std::string_view noun_of(Kind kind) {
  return kind == Kind::Vm ? "VM" : kind == Kind::Thread ? "thread" : "DSO";
}

std::string dso_name(Name dso) { return dso ? *dso : "[unknown]"; }

// Otherwise the thread of a guest's row is that of its vCPU.
bool tells_guest_thread(const Subject& subject) {
  return subject.row->origin->guest_tid >= 0 &&
         (analysis::has(subject.keys, analysis::SortKey::Comm) ||
          analysis::has(subject.keys, analysis::SortKey::GuestTid));
}

std::optional<std::string> name_in(const Subject& subject, Kind kind) {
  if (!subject.row) return std::nullopt;
  const analysis::SampleKey& origin = *subject.row->origin;
  const auto tells = [&](auto... keys) { return (analysis::has(subject.keys, keys) || ...); };
  if (kind == Kind::Vm && (tells(analysis::SortKey::Vm) || origin.vm))
    return std::string(resolve::machine_label(origin.vm));
  if (kind == Kind::Thread && tells_guest_thread(subject))
    return fmt::format("{}({} in {})", *origin.comm, origin.guest_tid, origin.vm->label);
  if (kind == Kind::Thread && tells(analysis::SortKey::Comm, analysis::SortKey::Pid,
                                    analysis::SortKey::Tid, analysis::SortKey::Vcpu)) {
    if (origin.vm) return fmt::format(":{0}({0})", origin.tid);
    return fmt::format("{}({})", origin.comm ? *origin.comm : "", origin.tid);
  }
  if (kind == Kind::Dso && tells(analysis::SortKey::Dso))
    return dso_name(subject.row->location->dso);
  return std::nullopt;
}

}  // namespace

std::optional<std::string> ZoomStack::describe_toggle(Kind kind, const Subject& subject) const {
  const Step* const step = find(kind);
  const std::optional<std::string> name = step ? step->name : name_in(subject, kind);
  if (!name) return std::nullopt;
  return fmt::format("Zoom {} {} {}", step ? "out of" : "into", *name, noun_of(kind));
}

bool ZoomStack::toggle(Kind kind, const Subject& subject) {
  if (find(kind)) {
    remove(kind);
    return true;
  }
  const std::optional<std::string> name = name_in(subject, kind);
  if (!name) return false;
  steps_.push_back({kind, *name});
  const analysis::SampleKey& origin = *subject.row->origin;
  if (kind == Kind::Vm) zoom_.vm = origin.vm;
  if (kind == Kind::Thread && tells_guest_thread(subject)) {
    zoom_.guest_thread = {origin.vm, origin.guest_tid};
  } else if (kind == Kind::Thread) {
    zoom_.tid = origin.tid;
  }
  if (kind == Kind::Dso) zoom_.dso = subject.row->location->dso;
  return true;
}

void ZoomStack::zoom_into_dso(Name dso) {
  remove(Kind::Dso);
  steps_.push_back({Kind::Dso, dso_name(dso)});
  zoom_.dso = dso;
}

bool ZoomStack::pop() {
  if (steps_.empty()) return false;
  remove(steps_.back().kind);
  return true;
}

std::string ZoomStack::describe() const {
  std::string text;
  for (const Step& step : steps_) text += fmt::format(", {}: {}", noun_of(step.kind), step.name);
  return text;
}

const ZoomStack::Step* ZoomStack::find(Kind kind) const {
  const auto found = std::ranges::find(steps_, kind, &Step::kind);
  return found == steps_.end() ? nullptr : &*found;
}

void ZoomStack::remove(Kind kind) {
  std::erase_if(steps_, [kind](const Step& step) { return step.kind == kind; });
  if (kind == Kind::Vm) zoom_.vm.reset();
  if (kind == Kind::Thread) {
    zoom_.tid.reset();
    zoom_.guest_thread.reset();
  }
  if (kind == Kind::Dso) zoom_.dso.reset();
}

}  // namespace kvmprof::tui
