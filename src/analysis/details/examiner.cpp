#include "details/examiner.h"

#include <algorithm>

#include "kvmprof/resolve/kernel_function.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::analysis {

bool Examiner::is_needed(const ProfileSettings& settings) {
  const auto is_examined = [](SortKey key) { return key.dimension && key.dimension->examine; };
  return settings.counted != Counted::Samples || settings.branch_history ||
         std::ranges::any_of(settings.keys, is_examined);
}

Examiner::Examiner(ProfileSettings settings, Filter& filter)
    : settings_(std::move(settings)),
      filter_(filter),
      store_(filter.store()),
      history_(store_.stacks()) {
  if (!has(settings_.keys, dimensions::kTrace)) return;
  tracepoints_.emplace(store_.metadata().tracing_data, [this](uint64_t address) {
    return resolve::kernel_function_at(host_kernel_, address);
  });
}

void Examiner::for_each_item(const resolve::ResolvedSample& sample,
                             const Profile::ItemVisitor& visit) {
  Particulars particulars;
  if (tracepoints_ && store_.metadata().events[sample.event].attr.type == PERF_TYPE_TRACEPOINT)
    particulars.trace = trace_of(sample);
  if (settings_.counted == Counted::Branches) return visit_branches(sample, particulars, visit);

  resolve::ResolvedSample item = sample;
  if (settings_.counted == Counted::Accesses)
    item.period = std::max<uint64_t>(sample.fields.weight, 1);
  if (const resolve::Surroundings* const around = sample.surroundings) {
    if (settings_.counted == Counted::Accesses)
      particulars.data = around->find(sample.fields.address).frame;
    if (has(settings_.keys, dimensions::kDsoSize))
      particulars.mapping_size = around->find(sample.fields.ip).mapping.size();
    if (settings_.branch_history && filter_.selects(sample))
      item.stack = history_.add(around->branches(), sample.stack);
  }
  visit(item, &particulars);
}

void Examiner::visit_branches(const resolve::ResolvedSample& sample, Particulars& particulars,
                              const Profile::ItemVisitor& visit) {
  if (!sample.surroundings) return;
  resolve::ResolvedSample item = sample;
  item.period = 1;
  item.stack = resolve::StackId::Empty;
  const bool is_selected = filter_.selects(sample);
  for (const resolve::ResolvedBranch& branch : sample.surroundings->branches()) {
    if (filter_.hides(branch.source.frame) || filter_.hides(branch.target.frame)) continue;
    if (is_selected) tally_.add(branch);
    particulars.branch = branch;
    particulars.mapping_size = branch.target.mapping.size();
    visit(item, &particulars);
  }
}

std::string Examiner::trace_of(const resolve::ResolvedSample& sample) {
  using Form = perfdata::TracepointFormats::Form;
  TextBuffer text;
  host_kernel_ = sample.host_kernel;
  tracepoints_->print(store_.metadata().events[sample.event].attr, sample.fields, text,
                      settings_.raw_trace ? Form::Fields : Form::Formatted);
  return std::string(text.text());
}

const Location* Examiner::locate(resolve::FrameId frame, const Dimension& of_code) {
  const Location*& known = located_[{frame, &of_code}];
  if (known) return known;
  resolve::Symbolizer& symbolizer = store_.symbolizer();
  SourceCode code{.frame = store_.stacks().frames[frame]};
  if (const resolve::Dso* const dso = code.frame.dso)
    code.dso =
        (settings_.whole_paths ? dso->description().path : dso->description().short_name).get();
  if (of_code.naming != Naming::None) {
    const resolve::InlineFrame level = symbolizer.own_level(
        frame, of_code.naming == Naming::Lines ? resolve::Lines::Read : resolve::Lines::Skip);
    code.function = level.function;
    code.position = {level.file, level.file ? level.line : symbolizer.site(frame).offset};
  }
  Location location;
  (*of_code.locate)(code, location);
  return known = &*locations_.insert(location).first;
}

Name Examiner::remark(resolve::FrameId frame) {
  return settings_.branch_history ? keep(history_.remark(frame)) : nullptr;
}

}  // namespace kvmprof::analysis
