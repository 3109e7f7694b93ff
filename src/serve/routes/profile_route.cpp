// /debug/pprof/profile: the next seconds, as Go's servers give them.
#include "kvmprof/base/vm_name.h"
#include "kvmprof/output/export/export_formats.h"

#include "routes/route_table.h"
#include "routes/running_vm.h"
#include "sample_clock.h"

namespace kvmprof::serve {
namespace {

constexpr std::chrono::seconds kUsualProfile{30};
constexpr std::chrono::seconds kLongestProfile{300};

// Scrapers take a profile for one kind of thing, so it has one event.
size_t profiled_event(const http::Request& request, const perfdata::Metadata& metadata) try {
  const std::optional<std::string> name = parameter_of(request, "event");
  return name ? analysis::find_events(*name, metadata.events).front() : 0;
} catch (const Error& error) {
  throw UsageError(error.what());
}

http::Answer write_profile(HistoryReplay& replay, const output::PprofScrape& scrape) {
  http::Answer answer{.content_type = "application/octet-stream",
                      .file_name = "profile",
                      .body = http::make_body()};
  output::ExportFile out(answer.body.get(), "the profile", output::ExportFile::Packing::Gzip);
  analysis::SampleSelection samples(replay, {}, {});
  output::write_scraped_pprof(samples, scrape, out);
  out.finish();
  return answer;
}

}  // namespace

RouteReply reply_with_profile(const http::Request& request, ServedHost& host) {
  const std::chrono::seconds seconds = seconds_of(request, kUsualProfile, kLongestProfile);
  const size_t event = profiled_event(request, host.keeper.metadata());
  const std::optional<std::string> vm = parameter_of(request, "vm");
  std::optional<resolve::MachineId> owner;
  if (vm && vm != kHostAlone && !VmSelector(*vm).is_all())
    owner = running_vm_called(*vm, host.keeper).id;

  const uint64_t now = sample_time_now();
  const uint64_t wall_lead = clock_time(CLOCK_REALTIME) - now;
  const auto write = [=](HistoryReplay& replay, Range<uint64_t> times) {
    return write_profile(replay, {event, times.start + wall_lead, times.size()});
  };
  return AnswerOrder{.times = {now, now + in_nanoseconds(seconds)},
                     .vm = vm,
                     .owner = owner,
                     .event = event,
                     .is_scrape = true,
                     .write = write};
}

}  // namespace kvmprof::serve
