#pragma once

#include <algorithm>
#include <optional>
#include <ranges>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/resolve/sample_resolver.h"

namespace kvmprof::resolve {

// perf's --switch-on and --switch-off: one switch for all threads and CPUs.
class EventSwitch {
 public:
  // Fails for a name that no event has.
  EventSwitch(const EventSwitchSettings& settings, const perfdata::Metadata& metadata)
      : settings_(settings),
        on_(event_called(settings.on, "--switch-on", metadata)),
        off_(event_called(settings.off, "--switch-off", metadata)),
        is_on_(!on_) {}

  void focus_on(SampleSink& sink) {
    if (settings_.heeds_focus && (on_ || off_)) focus_ = sink.focus();
  }

  // Takes each sample once, in order.
  bool passes(const ResolvedSample& sample) {
    if (sample.event != (is_on_ ? off_ : on_)) [[likely]] {
      return is_on_;
    }
    if (focus_ && !(focus_->has_task(sample) && focus_->has_code(sample))) return false;
    is_on_ = !is_on_;
    return settings_.shows_both;
  }

 private:
  static std::optional<size_t> event_called(const std::string& name, std::string_view option,
                                            const perfdata::Metadata& metadata) {
    if (name.empty()) return std::nullopt;
    const auto names = std::views::transform(metadata.events, &perfdata::Event::name);
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      fail("{}: no event is called '{}'; choose from {}", option, printable(name),
           printable(join(names, ", ")));
    }
    return static_cast<size_t>(found - names.begin());
  }

  const EventSwitchSettings& settings_;
  std::optional<size_t> on_;
  std::optional<size_t> off_;
  bool is_on_;
  std::optional<Focus> focus_;
};

}  // namespace kvmprof::resolve
