#include "kvmprof/output/flame/flame_files.h"

#include "flame/flame_parts.h"

namespace kvmprof::output {
namespace {

constexpr std::string_view kHtml = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
{style}</style>
{body}<script id="profile" type="text/plain">{data}</script>
<script>
"use strict";
{script}</script>
</html>
)";

constexpr std::string_view kRestOfSvg = R"(<style><![CDATA[
{style}]]></style>
<foreignObject width="100%" height="100%" display="none">
{body}</foreignObject>
<script id="profile" type="text/plain">{data}</script>
<script><![CDATA[
"use strict";
{script}]]></script>
</svg>
)";

void put_page(std::string_view form, const analysis::FlameTimeline& timeline,
              std::string_view title, ExportFile& out) {
  out.print(fmt::runtime(form), fmt::arg("title", escape_markup(title)),
            fmt::arg("style", kFlamePageStyle), fmt::arg("body", kFlamePageBody),
            fmt::arg("script", kFlamePageScript),
            fmt::arg("data", pack_flame_data(timeline, title)));
}

}  // namespace

void write_flame_html(const analysis::FlameTimeline& timeline, std::string_view title,
                      ExportFile& out) {
  put_page(kHtml, timeline, title, out);
}

void write_flame_svg(const analysis::FlameTimeline& timeline, std::string_view title,
                     ExportFile& out) {
  start_flame_picture(timeline, title, out);
  put_page(kRestOfSvg, timeline, title, out);
}

}  // namespace kvmprof::output
