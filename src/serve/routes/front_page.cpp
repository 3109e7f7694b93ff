// /: the VMs, with links. These are relative, so that a proxy may put the pages under any path.
#include <absl/strings/str_replace.h>

#include "kvmprof/base/text.h"
#include "kvmprof/base/text_buffer.h"

#include "routes/route_table.h"
#include "sample_clock.h"

namespace kvmprof::serve {
namespace {

constexpr std::string_view kFrontPageHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; font-family: system-ui, sans-serif; }
body { margin: 2em; }
th, td { padding: 0.2em 2em 0.2em 0; text-align: left; }
</style>
)";

// For foreign text, between tags.
std::string as_html(std::string_view text) {
  return absl::StrReplaceAll(printable(text), {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}});
}

// A link goes by the pid, which tells apart two VMs of one name and holds nothing of theirs. A VM
// whose pid now stands for another gets none.
void print_vm_table(const VmRoster& roster, TextBuffer& page) {
  if (roster.vms().empty()) return page.put("<p>No VM has been seen.</p>\n");
  std::multimap<std::pair<bool, std::string>, const RosterVm*> in_order;
  for (const auto& [id, vm] : roster.vms())
    in_order.emplace(std::pair(vm.end.has_value(), vm.label()), &vm);
  page.put("<table>\n<tr><th>VM<th>uuid<th>pid<th>State\n");
  for (const auto& [key, vm] : in_order) {
    std::string name = as_html(vm->label());
    if (roster.called(std::to_string(vm->pid)) == std::vector{vm})
      name = fmt::format("<a href=\"flame?vm={}\">{}</a>", vm->pid, name);
    page.print("<tr><td>{}<td>{}<td>{}<td>{}\n", name, as_html(label_value(vm->uuid)), vm->pid,
               vm->end ? "ended" : "running");
  }
  page.put("</table>\n");
}

void print_route_list(TextBuffer& page) {
  page.put("<h2>For programs</h2>\n<ul>\n");
  for (const Route& route : all_routes()) {
    if (route.summary.empty()) continue;
    page.print("<li><a href=\"{}\">{}</a>: {}\n", route.path.substr(1), route.path, route.summary);
  }
  page.put("</ul>\n");
}

}  // namespace

RouteReply reply_with_front_page(const http::Request& /*request*/, ServedHost& host) {
  const std::chrono::nanoseconds held(sample_time_now() - host.keeper.history().start());
  TextBuffer page;
  page.put(kFrontPageHead);
  page.print("<title>kvmprof on {0}</title>\n<h1>kvmprof on {0}</h1>\n",
             as_html(host.keeper.metadata().hostname));
  page.print(
      "<h2>Flame graphs of the last {} s</h2>\n",
      std::min(std::chrono::ceil<std::chrono::seconds>(held), host.settings.history).count());
  page.put(
      "<p><a href=\"flame\">Everything</a> &middot; "
      "<a href=\"flame?vm=%5Bhost%5D\">The host without its VMs</a></p>\n");
  print_vm_table(host.keeper.present_roster(), page);
  print_route_list(page);
  page.put("</html>\n");
  return http::text_answer(200, "text/html; charset=utf-8", page.text());
}

}  // namespace kvmprof::serve
