#include "browser/zoom_stack.h"

#include <algorithm>

namespace kvmprof::tui {
namespace {

using Kind = ZoomStack::Kind;
namespace dimensions = analysis::dimensions;

std::string_view noun_of(Kind kind) {
  return kind == Kind::Vm ? "VM" : kind == Kind::Thread ? "thread" : "DSO";
}

// Whether the row names a guest's task. If not, the thread of a guest's row is that of its vCPU.
bool tells_guest_thread(const Subject& subject) {
  return subject.row->key->number(dimensions::kGuestTid) >= 0 &&
         (has(subject.keys, dimensions::kComm) || has(subject.keys, dimensions::kGuestTid));
}

std::optional<std::string> thread_name(const Subject& subject) {
  const analysis::SampleKey& key = *subject.row->key;
  if (tells_guest_thread(subject)) {
    return fmt::format("{}({} in {})", *key.comm(), key.number(dimensions::kGuestTid),
                       key.vm()->label);
  }
  const auto names_thread = [](analysis::SortKey column) {
    return column.dimension && column.dimension->names_thread;
  };
  if (std::ranges::none_of(subject.keys, names_thread)) return std::nullopt;
  const int32_t tid = key.number(dimensions::kTid);
  if (key.vm()) return fmt::format(":{0}({0})", tid);
  return fmt::format("{}({})", key.comm() ? *key.comm() : "", tid);
}

std::optional<std::string> name_in(const Subject& subject, Kind kind) {
  if (!subject.row) return std::nullopt;
  const resolve::RecordedVm* const vm = subject.row->key->vm();
  if (kind == Kind::Vm && (vm || has(subject.keys, dimensions::kVm)))
    return std::string(resolve::machine_label(vm));
  if (kind == Kind::Dso && has(subject.keys, dimensions::kDso))
    return std::string(analysis::dso_text(subject.row->location->dso));
  return kind == Kind::Thread ? thread_name(subject) : std::nullopt;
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
  const analysis::SampleKey& key = *subject.row->key;
  const resolve::MachineId machine = key.machine();
  if (kind == Kind::Vm) zoom_.machine = machine;
  if (kind == Kind::Thread && tells_guest_thread(subject)) {
    zoom_.guest_thread = {machine, key.number(dimensions::kGuestTid)};
  } else if (kind == Kind::Thread) {
    zoom_.tid = key.number(dimensions::kTid);
  }
  if (kind == Kind::Dso) zoom_.dso = name;
  return true;
}

void ZoomStack::zoom_into_dso(const std::string& dso) {
  remove(Kind::Dso);
  steps_.push_back({Kind::Dso, dso});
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
  if (kind == Kind::Vm) zoom_.machine.reset();
  if (kind == Kind::Thread) {
    zoom_.tid.reset();
    zoom_.guest_thread.reset();
  }
  if (kind == Kind::Dso) zoom_.dso.reset();
}

}  // namespace kvmprof::tui
