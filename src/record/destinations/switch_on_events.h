#pragma once

#include "kvmprof/events/open/event_plan.h"

#include "collect/record_observer.h"
#include "destinations/destination.h"

namespace kvmprof::record {

// Asks for a new file at each sample of --switch-output-event.
class SwitchOnEvents : public RecordObserver {
 public:
  SwitchOnEvents(const events::EventPlan& plan, Destination& destination)
      : plan_(plan), destination_(destination) {}

  bool on_sample(size_t event, const perfdata::Sample& sample) override {
    if (plan_.events[event].switches_output) destination_.ask_for_switch_at(sample.time);
    return true;
  }

 private:
  const events::EventPlan& plan_;
  Destination& destination_;
};

}  // namespace kvmprof::record
