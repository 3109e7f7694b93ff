#include "script/source_code_lines.h"

#include "kvmprof/base/text.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::output {

void SourceCodeLines::print(const resolve::ResolvedSample& sample, TextBuffer& out) {
  const auto [known, added] = lines_.try_emplace(sample.frame);
  if (added) known->second = line_at(sample.frame);
  const Line& line = known->second;
  if (!line.text) return;
  auto& [file, number] = last_shown_[{sample.fields.tid, sample.task.guest_tid}];
  if (number == line.number && file == line.file) return;
  file = line.file;
  number = line.number;
  out.print("|{:<8} {}\n", line.number, *line.text);
}

SourceCodeLines::Line SourceCodeLines::line_at(resolve::FrameId frame) {
  const resolve::Frame& sampled = store_.stacks().frames[frame];
  const auto code = sampled.dso ? sampled.dso->code_at(sampled.dso_offset) : std::nullopt;
  if (!code) return {};
  const symbols::SourceLine source = code->binary->source_line(code->address);
  auto text = files_.text_of(source, *code->binary, symfs_);
  if (!text) return {};
  std::string shown;
  while (text->find('\t') != std::string_view::npos)
    shown += printable(take_until(*text, '\t')) + '\t';
  return {std::string(source.file), source.line, shown + printable(*text)};
}

}  // namespace kvmprof::output
