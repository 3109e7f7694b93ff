#pragma once

#include <string_view>

namespace kvmprof::tui {

constexpr std::string_view kBrowserHelp = R"(Up Down PgUp PgDn Space Home End
              move
< >           scroll sideways
Tab BackTab   the next event, the one before
Enter         open or close the line; the menu, if there is nothing to open
+             open or close the line
e c           open or close all of this row
E C           open or close all rows
m Right       the row's menu: annotation, zoom, samples, time slice
d t v         zoom into the row's DSO, thread or VM, or out of it
k             zoom into the kernel
Left Esc      zoom out, drop the filter, go back to the events
/             show only symbols that contain a text
a             annotate the function
f             the flame graph of what is shown
L             set the percent limit
F             percentages of all samples, or of those zoomed into
H             show or hide the headings
i             the recording's header
P             write what is shown to perf.hist.N
? h F1        this help
q             quit
)";

}  // namespace kvmprof::tui
