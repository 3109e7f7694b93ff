// The Gecko profile format. The Firefox Profiler upgrades old versions of it as it loads them.
#include <algorithm>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>

#include <absl/container/flat_hash_map.h>

#include "kvmprof/analysis/flame/flame_tree.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/export/export_formats.h"
#include "kvmprof/perfdata/format/clock_event.h"
#include "kvmprof/resolve/merge/origins.h"

namespace kvmprof::output {
namespace {

using Json = nlohmann::ordered_json;

// Stands for a list that is too long to be built in memory, and is written row by row in its place.
// No name equals this, since all pass through printable().
constexpr std::string_view kStreamed = "\n";

constexpr int kFormatVersion = 24;
constexpr uint64_t kNanosecondsPerMillisecond = 1'000'000;

// In the order of CpuMode. The viewer takes the grey one as its default.
constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kCategories = {{
    {"Other", "grey"},
    {"Host kernel", "orange"},
    {"Host user", "yellow"},
    {"Hypervisor", "purple"},
    {"Guest kernel", "blue"},
    {"Guest user", "green"},
}};

constexpr std::pair<std::string_view, std::string_view> kWaitingCategory = {"Waiting", "lightblue"};

// What a sample shows.
struct Activity {
  Name guest_comm;  // a vCPU runs many tasks, so each of its stacks starts with one
  const resolve::RecordedVm* vm;
  resolve::FrameId frame;
  resolve::StackId stack;
  analysis::SampleKeyId levels;
  bool waits;

  bool operator==(const Activity&) const = default;
  uint64_t hash() const {
    return hash_of(guest_comm, vm, index_of(frame) << 32 | index_of(stack), index_of(levels));
  }
};

struct [[gnu::packed]] Moment {
  uint64_t time;
  uint32_t activity;
};
static_assert(sizeof(Moment) == 12, "there is one for each sample");

struct TrackId {
  int32_t pid;
  int32_t tid;
  size_t event;
  int32_t guest_tid = -1;  // in wall-clock time a guest's task has a track, with no tid of the host
  uint32_t host = 0;

  auto thread() const { return std::tuple(host, pid, tid, guest_tid); }
  bool operator<(const TrackId& other) const {
    return std::tie(host, pid, tid, event, guest_tid) <
           std::tie(other.host, other.pid, other.tid, other.event, other.guest_tid);
  }
};

// A vCPU's track also has what the host did on its thread.
struct Timelines {
  // Time that ends at a moment.
  struct Span {
    Moment end;
    uint64_t length;
  };

  void add(const resolve::ResolvedSample& sample, const analysis::SampleSelection& samples) {
    const resolve::Task& task = sample.task;
    const perfdata::Sample& fields = sample.fields;
    TrackId id{fields.pid, fields.tid, samples.shown_as(sample.event)};
    if (samples.wall_clock() && task.guest_tid >= 0) id = {id.pid, -1, id.event, task.guest_tid};
    if (task.origin) id.host = task.origin->host_number;
    resolve::Task& runner = runners[id.thread()];
    if (task.vm || !runner.vm) runner = task;
    const Name guest_comm = task.guest_pid >= 0 ? task.comm : nullptr;
    const Moment moment{
        fields.time, activities.intern({guest_comm, task.vm, sample.frame, sample.stack,
                                        level_keys.id_of(sample), samples.is_wait(sample.event)})};
    if (!samples.wall_clock()) return tracks[id].push_back(moment);
    spans[id].push_back({moment, sample.period});
  }

  // The format has no weights, so time becomes a moment for each interval of it.
  void tick_off_spans(uint64_t shortest_interval) {
    constexpr uint64_t kMostMoments = 1'000'000;
    long double total = 0;
    for (const auto& [id, of_track] : spans) {
      for (const Span& span : of_track) total += span.length;
    }
    const long double needed = std::min<long double>(total / kMostMoments, INT64_MAX);
    interval = std::max({shortest_interval, static_cast<uint64_t>(needed), uint64_t{1}});
    for (const auto& [id, of_track] : std::exchange(spans, {})) {
      uint64_t carried = interval / 2;
      for (const auto& [end, length] : of_track) {
        carried += length % interval;
        const uint64_t count = (length / interval) + (carried / interval);
        carried %= interval;
        const uint64_t time = end.time;
        for (uint64_t back = count; back-- > 0;)
          tracks[id].push_back({time - std::min(time, back * interval), end.activity});
      }
    }
  }

  analysis::LevelKeys level_keys;
  std::map<TrackId, std::deque<Moment>> tracks;
  std::map<TrackId, std::deque<Span>> spans;
  uint64_t interval = 0;  // between the moments that were made of spans
  absl::flat_hash_map<std::tuple<uint32_t, int32_t, int32_t, int32_t>, resolve::Task> runners;
  Interner<Activity, uint32_t> activities;
};

// Numbers the nodes or labels of the whole tree that one track uses.
class TrackNumbers {
 public:
  explicit TrackNumbers(size_t size) : numbers_(size, kUnused) {}

  bool has(uint32_t item) const { return numbers_[item] != kUnused; }
  uint32_t add(uint32_t item) {
    if (!has(item)) {
      numbers_[item] = static_cast<uint32_t>(items_.size());
      items_.push_back(item);
    }
    return numbers_[item];
  }
  const std::vector<uint32_t>& items() const { return items_; }
  void clear() {
    for (const uint32_t item : items_) numbers_[item] = kUnused;
    items_.clear();
  }

 private:
  static constexpr uint32_t kUnused = UINT32_MAX;

  std::vector<uint32_t> numbers_;
  std::vector<uint32_t> items_;
};

std::vector<uint32_t> place_all(const Timelines& timelines, analysis::SampleSelection& samples,
                                analysis::FlameTree& tree) {
  analysis::StackPlacer placer(tree, samples.filter(), samples.store());
  std::vector<uint32_t> ends;
  ends.reserve(timelines.activities.size());
  const analysis::LevelKeys& keys = timelines.level_keys;
  for (const auto& [comm, vm, frame, stack, levels, waits] : timelines.activities.values()) {
    uint32_t base = placer.place_levels(analysis::FlameTree::kRoot, keys.levels(), keys[levels],
                                        vm ? &vm->label : nullptr);
    if (comm)
      base = placer.place_label(base, {analysis::FlameLabel::Kind::Command, *comm, &vm->label});
    ends.push_back(placer.place_code(base, frame, stack, waits));
  }
  return ends;
}

// In milliseconds.
double sampling_interval(const perfdata::Attr& attr) {
  const auto rate = static_cast<double>(std::max<uint64_t>(attr.period_or_frequency, 1));
  if (attr.has(perfdata::AttrFlag::Frequency)) return 1000 / rate;
  return is_clock_event(attr) ? rate / kNanosecondsPerMillisecond : 1;
}

// A table's columns, and its rows.
Json table_of(std::initializer_list<const char*> columns, Json rows = kStreamed) {
  Json schema;
  for (size_t index = 0; const char* const column : columns) schema[column] = index++;
  return {{"schema", std::move(schema)}, {"data", std::move(rows)}};
}

class FirefoxWriter {
 public:
  FirefoxWriter(analysis::SampleSelection& samples, Timelines& timelines, ExportFile& out)
      : samples_(samples),
        timelines_(timelines),
        out_(out),
        events_(samples.events()),
        ends_(place_all(timelines, samples, tree_)),
        stacks_(tree_.edges.size()),
        frames_(tree_.labels.size()),
        strings_(tree_.labels.size()) {}

  void write() {
    const Json none = Json::array();
    write_around({{"meta", meta()},
                  {"libs", none},
                  {"processes", none},
                  {"pausedRanges", none},
                  {"threads", kStreamed}},
                 [&] {
                   write_list(timelines_.tracks,
                              [&](auto& track) { write_track(track.first, track.second); });
                 });
    out_.put('\n');
  }

 private:
  // Calls one of `write_lists` for each kStreamed, in order.
  void write_around(const Json& value, auto... write_lists) {
    const std::string mark = Json(kStreamed).dump();
    const std::string text = value.dump();
    size_t done = 0;
    const auto write_to_mark = [&] {
      const size_t at = text.find(mark, done);
      out_.put(std::string_view(text).substr(done, at - done));
      done = at + mark.size();
    };
    ((write_to_mark(), write_lists()), ...);
    write_to_mark();
  }

  void write_list(auto& items, auto write_item) {
    out_.put('[');
    for (bool is_first = true; auto& item : items) {
      if (!std::exchange(is_first, false)) out_.put(',');
      write_item(item);
      out_.flush_if_full();
    }
    out_.put(']');
  }

  double interval() const {
    if (timelines_.interval > 0)
      return static_cast<double>(timelines_.interval) / kNanosecondsPerMillisecond;
    if (events_.empty()) return 1;
    return sampling_interval(samples_.store().metadata().events[events_.front()].attr);
  }

  // Samples keep their own times, so the profile starts when their clock did.
  Json meta() const {
    const perfdata::Metadata& metadata = samples_.store().metadata();
    const uint64_t start = samples_.wall_clock_start();
    Json categories;
    for (const auto& [name, color] : kCategories) {
      categories.push_back({{"name", name}, {"color", color}, {"subcategories", {"Other"}}});
    }
    if (samples_.wall_clock()) {
      const auto [name, color] = kWaitingCategory;
      categories.push_back({{"name", name}, {"color", color}, {"subcategories", {"Other"}}});
    }
    const auto start_time =
        static_cast<long double>(start - std::min(start, samples_.times().first));
    return {{"startTime", start_time / kNanosecondsPerMillisecond},
            {"version", kFormatVersion},
            {"interval", interval()},
            {"product", printable(metadata.hostname.empty() ? "kvmprof" : metadata.hostname)},
            {"oscpu", printable("Linux " + metadata.os_release)},
            {"CPUName", printable(metadata.cpu_description)},
            {"shutdownTime", nullptr},
            {"processType", 0},
            {"stackwalk", 1},
            {"debug", 0},
            {"gcpoison", 0},
            {"asyncstack", 0},
            {"presymbolicated", true},
            {"markerSchema", Json::array()},
            {"categories", categories}};
  }

  std::string track_name(const TrackId& id, const resolve::Task& runner) const {
    if (id.guest_tid >= 0)
      return fmt::format("{} {}/{}", runner.vm->label, *runner.comm, id.guest_tid);
    resolve::SymbolStore& store = samples_.store();
    std::string name = !runner.vm         ? *store.comm_history().in_hindsight(runner.comm)
                       : runner.vcpu >= 0 ? fmt::format("{} vCPU {}", runner.vm->label, runner.vcpu)
                                          : fmt::format("{} thread {}", runner.vm->label, id.tid);
    if (events_.size() > 1) name += fmt::format(" ({})", store.metadata().events[id.event].name);
    return name;
  }

  // "@HOST", if the recordings are of several.
  std::string place_of(const resolve::Task& runner) const {
    const Name host = runner.origin ? runner.origin->host : nullptr;
    return host && samples_.store().metadata().hostname.empty() ? "@" + *host : "";
  }

  void write_track(const TrackId& id, std::deque<Moment>& moments) {
    // The viewer knows a process's main thread by this name, and shows processName for it.
    const bool is_main =
        id.pid == id.tid && std::exchange(last_leader_, id.thread()) != id.thread();
    const resolve::Task& runner = timelines_.runners.at(id.thread());
    const std::string place = place_of(runner);
    const std::string name = track_name(id, runner) + place;
    // The viewer takes equal ids for one process or thread.
    const auto id_of = [&](int32_t number) {
      return place.empty() ? Json(number) : Json(fmt::format("{}{}", number, place));
    };
    write_around(
        {{"name", printable(is_main ? "GeckoMain" : name)},
         {"processName", printable(runner.vm && !is_main ? runner.vm->label + place : name)},
         {"pid", id_of(id.pid)},
         {"tid", id.guest_tid < 0 ? id_of(id.tid)
                                  : Json(fmt::format("{}.{}{}", id.pid, id.guest_tid, place))},
         {"processType", "default"},
         {"registerTime", 0},
         {"unregisterTime", nullptr},
         {"markers",
          table_of({"name", "startTime", "endTime", "phase", "category", "data"}, Json::array())},
         {"samples", table_of({"stack", "time", "responsiveness"})},
         {"stackTable", table_of({"prefix", "frame"})},
         {"frameTable", table_of({"location", "relevantForJS", "innerWindowID", "implementation",
                                  "optimizations", "line", "column", "category", "subcategory"})},
         {"stringTable", kStreamed}},
        [&] { write_samples(moments); }, [&] { write_stacks(); }, [&] { write_frames(); },
        [&] { write_strings(); });
    stacks_.clear();
    frames_.clear();
  }

  // Rows of numbers skip the library, which would allocate for each of millions.
  void write_samples(std::deque<Moment>& moments) {
    const auto time_of = [](const Moment& moment) { return moment.time; };
    if (!std::ranges::is_sorted(moments, {}, time_of)) std::ranges::sort(moments, {}, time_of);
    write_list(moments, [&](const Moment& moment) {
      out_.put('[');
      write_stack_number(ends_[moment.activity]);
      out_.put(',');
      out_.decimal(moment.time / kNanosecondsPerMillisecond);
      out_.put('.');
      out_.decimal(moment.time % kNanosecondsPerMillisecond, 6, '0');
      out_.put(",0]");
    });
  }

  // A stack must come after that of its caller.
  void write_stack_number(uint32_t node) {
    if (node == analysis::FlameTree::kRoot) return out_.put("null");
    for (uint32_t at = node; at != analysis::FlameTree::kRoot && !stacks_.has(at);
         at = tree_.edges[at].parent) {
      unnumbered_.push_back(at);
    }
    for (; !unnumbered_.empty(); unnumbered_.pop_back()) stacks_.add(unnumbered_.back());
    out_.decimal(stacks_.add(node));
  }

  void write_stacks() {
    write_list(stacks_.items(), [&](uint32_t node) {
      out_.put('[');
      write_stack_number(tree_.edges[node].parent);
      out_.put(',');
      out_.decimal(frames_.add(tree_.edges[node].label));
      out_.put(']');
    });
  }

  // Each frame has the string of its own number.
  void write_frames() {
    write_list(frames_.items(), [&](uint32_t label) {
      out_.print(
          "[{},false,0,null,null,null,null,{},0]", frames_.add(label),
          tree_.labels[label].waits ? kCategories.size() : index_of(tree_.labels[label].mode));
    });
  }

  // The viewer takes "NAME (in LIBRARY)" apart; a bare name such as "kworker/0:1" would pass for a
  // line of JavaScript.
  void write_strings() {
    write_list(frames_.items(), [&](uint32_t index) {
      std::string& quoted = strings_[index];
      if (quoted.empty()) {
        const analysis::FlameLabel& label = tree_.labels[index];
        const std::string name = label.frame_name();
        quoted =
            Json(printable(label.dso ? fmt::format("{} (in {})", name, *label.dso) : name)).dump();
      }
      out_.put(quoted);
    });
  }

  analysis::SampleSelection& samples_;
  Timelines& timelines_;
  ExportFile& out_;
  std::vector<size_t> events_;
  analysis::FlameTree tree_;
  std::vector<uint32_t> ends_;  // by activity: its node
  TrackNumbers stacks_;
  TrackNumbers frames_;
  std::vector<std::string> strings_;  // by label, as JSON; many tracks share them
  std::vector<uint32_t> unnumbered_;
  std::optional<std::tuple<uint32_t, int32_t, int32_t, int32_t>> last_leader_;
};

}  // namespace

void write_firefox(analysis::SampleSelection& samples, const analysis::StackLevels& levels,
                   ExportFile& out) {
  Timelines timelines{analysis::LevelKeys(levels)};
  samples.for_each([&](const resolve::ResolvedSample& sample) { timelines.add(sample, samples); });
  if (const auto& wall_clock = samples.wall_clock()) {
    const perfdata::Attr& clock = samples.store().metadata().events[wall_clock->clock()].attr;
    const double nanoseconds = sampling_interval(clock) * kNanosecondsPerMillisecond;
    timelines.tick_off_spans(static_cast<uint64_t>(std::min(nanoseconds, 1e18)));
  }
  FirefoxWriter(samples, timelines, out).write();
}

}  // namespace kvmprof::output
