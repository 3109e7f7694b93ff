// /flame: the last minutes as the page that `export` writes.
#include "kvmprof/base/text.h"
#include "kvmprof/output/export/export_formats.h"

#include "routes/route_table.h"
#include "sample_clock.h"

namespace kvmprof::serve {
namespace {

std::string flame_subject(const std::optional<std::string>& vm, ServedHost& host) {
  std::string host_name = printable(host.keeper.metadata().hostname);
  if (!vm) return host_name;
  if (vm == kHostAlone) return host_name + " without its VMs";
  if (VmSelector(*vm).is_all()) return "The VMs on " + host_name;
  const std::vector<const RosterVm*> vms = host.keeper.roster().called(*vm);
  if (vms.empty()) throw NotFoundError(fmt::format("no VM is called '{}'; / lists them", *vm));
  return fmt::format("{} on {}", vms.back()->label(), host_name);
}

http::Answer draw_flame_graph(HistoryReplay& replay, Range<uint64_t> times,
                              const std::string& subject) {
  const auto seconds =
      std::chrono::round<std::chrono::seconds>(std::chrono::nanoseconds(times.size()));
  std::string title = fmt::format("{}, the last {} s", subject, seconds.count());
  if (replay.thinning() > 1) title += fmt::format(", one sample in {}", replay.thinning());

  http::Answer answer{.content_type = "text/html; charset=utf-8", .body = http::make_body()};
  output::ExportFile out(answer.body.get(), "the flame graph", output::ExportFile::Packing::Plain);
  analysis::SampleSelection samples(replay, {}, {});
  const analysis::StackLevels levels{&analysis::dimensions::kOwner, &analysis::dimensions::kSide};
  output::write_flame_html(analysis::FlameTimeline(samples, nullptr, levels), title, out);
  out.finish();
  return answer;
}

}  // namespace

RouteReply reply_with_flame_graph(const http::Request& request, ServedHost& host) {
  const std::chrono::seconds seconds =
      seconds_of(request, host.settings.history, host.settings.history);
  const std::optional<std::string> vm = parameter_of(request, "vm");
  const auto draw = [subject = flame_subject(vm, host)](HistoryReplay& replay,
                                                        Range<uint64_t> times) {
    return draw_flame_graph(replay, times, subject);
  };
  const uint64_t now = sample_time_now();
  return AnswerOrder{.times = {earlier_by(now, seconds), now}, .vm = vm, .write = draw};
}

}  // namespace kvmprof::serve
