// pprof's profile.proto. Protobuf lets the items of a list lie anywhere in a message, so each
// string, function and location is written when it is first needed.
#include <algorithm>

#include <absl/container/flat_hash_map.h>
#include <protozero/pbf_builder.hpp>

#include "kvmprof/analysis/samples/code_name.h"
#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/export/export_formats.h"
#include "kvmprof/perfdata/format/clock_event.h"
#include "kvmprof/perfdata/header/off_cpu_events.h"
#include "kvmprof/resolve/guest_state.h"
#include "kvmprof/resolve/merge/origins.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::output {
namespace {

namespace dimensions = analysis::dimensions;

// NOLINTBEGIN(performance-enum-size): protozero asks for this type
enum class ProfileField : protozero::pbf_tag_type {
  SampleType = 1,
  Sample = 2,
  Mapping = 3,
  Location = 4,
  Function = 5,
  String = 6,
  Time = 9,
  Duration = 10,
  PeriodType = 11,
  Period = 12,
  DefaultSampleType = 14,
};
enum class TypeField : protozero::pbf_tag_type { Name = 1, Unit };
enum class SampleField : protozero::pbf_tag_type { Locations = 1, Values, Label };
enum class LabelField : protozero::pbf_tag_type { Key = 1, Text };
enum class MappingField : protozero::pbf_tag_type {
  Id = 1,
  Start,
  Limit,
  Offset,
  File,
  BuildId,
  HasFunctions,
  HasFiles,
  HasLines,
  HasInlinedFrames,
};
enum class LocationField : protozero::pbf_tag_type { Id = 1, Mapping, Address, Line };
enum class LineField : protozero::pbf_tag_type { Function = 1, Line };
enum class FunctionField : protozero::pbf_tag_type { Id = 1, Name, Symbol, File };
// NOLINTEND(performance-enum-size)

// A frame knows its offset in a file, not where each process had the file. So all files are said
// to lie here, which also lets profiles of different runs merge.
constexpr Range<uint64_t> kFileAddresses = {uint64_t{1} << 40, uint64_t{2} << 40};

// One message, which may be built while others are.
template <typename Field>
class Message {
 public:
  Message() : builder_(bytes_) {}

  // Every integer of the format is a varint, and zero is the default.
  Message& number(Field field, uint64_t value) {
    if (value != 0) builder_.add_uint64(field, value);
    return *this;
  }
  Message& numbers(Field field, const std::vector<uint64_t>& values) {
    builder_.add_packed_uint64(field, values.begin(), values.end());
    return *this;
  }
  Message& text(Field field, std::string_view value) {
    builder_.add_string(field, value.data(), value.size());
    return *this;
  }
  template <typename Inner>
  Message& message(Field field, const Message<Inner>& inner) {
    return text(field, inner.bytes());
  }

  std::string_view bytes() const { return bytes_; }

 private:
  std::string bytes_;
  protozero::pbf_builder<Field> builder_;
};

// Zero when only samples could tell.
uint64_t intended_period(const perfdata::Attr& attr) {
  constexpr uint64_t kNanosecondsPerSecond = 1'000'000'000;
  if (!attr.has(perfdata::AttrFlag::Frequency)) return attr.period_or_frequency;
  if (!perfdata::is_clock_event(attr) || attr.period_or_frequency == 0) return 0;
  return kNanosecondsPerSecond / attr.period_or_frequency;
}

class PprofWriter {
 public:
  PprofWriter(analysis::SampleSelection& samples, std::optional<PprofScrape> scrape,
              ExportFile& out)
      : samples_(samples),
        store_(samples.store()),
        out_(out),
        scrape_(scrape),
        events_(scrape ? std::vector{scrape->event} : samples.events()),
        location_ids_(store_.stacks().frames.size()) {
    // The format gives each sample a value for every event.
    constexpr size_t kMaxEvents = 4096;
    if (events_.size() > kMaxEvents) {
      fail("pprof takes at most {} events, not {}; choose some with -e", kMaxEvents,
           events_.size());
    }
    string("");
  }

  void write(const analysis::Profile& profile) {
    write_sample_types(profile);
    profile.for_each([&](const analysis::Profile::Entry& entry, const analysis::Counts& counts) {
      if (entry.selected) write_sample(profile.key(entry.key), entry, counts);
    });
    for (size_t index = 0; index < mappings_.size(); ++index)
      write_mapping(index + 1, mappings_[index]);
    const perfdata::TimeSpan times = samples_.times();
    out_.put(Message<ProfileField>()
                 .number(ProfileField::Time,
                         scrape_ ? scrape_->wall_clock_start : samples_.wall_clock_start())
                 .number(ProfileField::Duration,
                         scrape_ ? scrape_->nanoseconds : times.last - times.first)
                 .bytes());
  }

 private:
  struct UsedDso {
    const resolve::Dso* dso;  // null for code that lies in no known map
    Range<uint64_t> addresses;
    bool has_lines = false;
    bool has_inlined_frames = false;
  };

  template <typename Field>
  void put(ProfileField field, const Message<Field>& item) {
    out_.put(Message<ProfileField>().message(field, item).bytes());
    out_.flush_if_full();
  }

  uint64_t string(std::string_view text) {
    const auto [known, is_new] = strings_.try_emplace(std::string(text), strings_.size());
    if (is_new) out_.put(Message<ProfileField>().text(ProfileField::String, text).bytes());
    return known->second;
  }

  void put_type(ProfileField field, std::string_view name, std::string_view unit) {
    put(field, Message<TypeField>()
                   .number(TypeField::Name, string(name))
                   .number(TypeField::Unit, string(unit)));
  }

  // A lone clock gets the names by which servers know a CPU profile.
  void write_sample_types(const analysis::Profile& profile) {
    const bool is_alone = events_.size() <= 1;
    if (is_alone) put_type(ProfileField::SampleType, "samples", "count");
    for (const size_t index : events_) {
      const perfdata::Event& event = store_.metadata().events[index];
      const bool is_clock = perfdata::is_clock_event(event.attr);
      const std::string name = samples_.wall_clock()  ? "wall"
                               : is_alone && is_clock ? "cpu"
                                                      : printable(event.name);
      const std::string_view unit = is_clock || is_off_cpu_event(event) ? "nanoseconds" : "count";
      if (!is_alone) put_type(ProfileField::SampleType, name + "_samples", "count");
      put_type(ProfileField::SampleType, name, unit);
      if (index != events_.front()) continue;
      put_type(ProfileField::PeriodType, name, unit);
      const analysis::Counts& total = profile.total(index);
      out_.put(Message<ProfileField>()
                   .number(ProfileField::Period, total.samples > 0 ? total.period / total.samples
                                                                   : intended_period(event.attr))
                   .number(ProfileField::DefaultSampleType, string(name))
                   .bytes());
    }
  }

  void write_sample(const analysis::SampleKey& key, const analysis::Profile::Entry& entry,
                    const analysis::Counts& counts) {
    Message<SampleField> sample;
    numbers_.clear();
    const auto add_frame = [&](resolve::FrameId frame) {
      if (!samples_.filter().hides(frame)) numbers_.push_back(location(frame));
    };
    store_.stacks().for_each_frame(entry.stack, add_frame);
    if (numbers_.empty()) add_frame(entry.frame);
    sample.numbers(SampleField::Locations, numbers_);

    numbers_.clear();
    for (const size_t event : events_) {
      const analysis::Counts own =
          event == samples_.shown_as(entry.event) ? counts : analysis::Counts();
      numbers_.insert(numbers_.end(), {own.samples, own.period});
    }
    sample.numbers(SampleField::Values, numbers_);

    const bool waits = samples_.is_wait(entry.event);
    const auto [labels, is_new] = labels_.try_emplace({entry.key, waits});
    if (is_new) labels->second = encode_labels(key, waits);
    std::string whole(sample.bytes());
    out_.put(Message<ProfileField>().text(ProfileField::Sample, whole += labels->second).bytes());
    out_.flush_if_full();
  }

  // Numbers are text too: readers drop a numeric label that is zero, and servers index only text.
  std::string encode_labels(const analysis::SampleKey& key, bool waits) {
    Message<SampleField> sample;
    const auto add = [&](std::string_view name, std::string_view text) {
      sample.message(SampleField::Label, Message<LabelField>()
                                             .number(LabelField::Key, string(name))
                                             .number(LabelField::Text, string(text)));
    };
    const resolve::RecordedVm* const vm = scrape_ ? key.owner() : key.vm();
    add("vm", resolve::machine_label(vm));
    if (vm && !vm->uuid.empty()) add("uuid", printable(vm->uuid));
    if (!scrape_) add("owner", resolve::machine_label(key.owner()));
    add("side", dimensions::kSide.level_name(key[dimensions::kSide]));
    if (samples_.wall_clock()) add("state", waits ? "waiting" : "running");
    if (key.comm()) add("comm", *key.in_hindsight(store_.comm_history()).comm());
    for (const auto& [name, dimension] :
         {std::pair("vcpu", &dimensions::kVcpu), std::pair("pid", &dimensions::kTgid),
          std::pair("guest_pid", &dimensions::kGuestPid), std::pair("tid", &dimensions::kTid),
          std::pair("guest_tid", &dimensions::kGuestTid)}) {
      if (key.number(*dimension) >= 0) add(name, std::to_string(key.number(*dimension)));
    }
    if (const Name cgroup = key.guest_cgroup()) add("guest_cgroup", *cgroup);
    if (const char state = key.guest_state()) add("guest_state", resolve::guest_state_name(state));
    add_origin(key, add);
    if (scrape_) {
      for (const auto& [name, value] : store_.metadata().labels) add(name, value);
    }
    return std::string(sample.bytes());
  }

  // A recording's labels never have one of the keys above.
  static void add_origin(const analysis::SampleKey& key, const auto& add) {
    if (const uint64_t host = key[dimensions::kHost])
      add("host", dimensions::kHost.level_name(host));
    const auto* const labels = std::bit_cast<const resolve::LabelSet*>(key[dimensions::kLabel]);
    if (!labels) return;
    for (const auto& [name, value] : labels->values) add(name, *value);
  }

  // Parca takes each id for an index, so those of each list count up from 1.
  uint64_t location(resolve::FrameId frame) {
    uint32_t& id = location_ids_[index_of(frame)];
    if (id == 0) {
      id = ++location_count_;
      write_location(id, frame);
    }
    return id;
  }

  // In a file, code with no name has an address and no line. A scrape gives it a line too, since
  // Pyroscope keeps no address, and a mapping, or pprof would ask the server for its name.
  void write_location(uint64_t id, resolve::FrameId frame_id) {
    const resolve::Frame& frame = store_.stacks().frames[frame_id];
    const std::vector<resolve::InlineFrame> levels =
        store_.symbolizer().levels(frame_id, resolve::Lines::Read);
    // A caller's address has to lie within its call.
    uint64_t address = frame.dso_offset - (frame.role == resolve::FrameRole::Returning ? 1 : 0);
    Message<LocationField> location;
    location.number(LocationField::Id, id);
    if (is_file(frame.dso)) address += kFileAddresses.start;
    if (frame.dso || scrape_)
      location.number(LocationField::Mapping, mapping(frame.dso, address, levels));
    location.number(LocationField::Address, address);
    for (const resolve::InlineFrame& level : levels) {
      const bool has_name = store_.symbolizer().function(level.function).has_label();
      if (!has_name && !scrape_) continue;
      const uint64_t function_id = has_name ? function(level) : stand_in_for(level.function);
      location.message(LocationField::Line, Message<LineField>()
                                                .number(LineField::Function, function_id)
                                                .number(LineField::Line, level.line));
    }
    put(ProfileField::Location, location);
  }

  uint64_t function(const resolve::InlineFrame& level) {
    const auto [known, is_new] = functions_.try_emplace({level.function, level.file});
    if (!is_new) return known->second;
    known->second = ++function_count_;
    resolve::Symbolizer& symbolizer = store_.symbolizer();
    const std::string_view name = symbolizer.name(level.function);
    const std::string symbol = printable(symbolizer.function(level.function).symbol);
    // pprof cuts what looks like arguments out of a name that equals its symbol.
    put(ProfileField::Function,
        Message<FunctionField>()
            .number(FunctionField::Id, known->second)
            .number(FunctionField::Name, string(name))
            .number(FunctionField::Symbol, symbol == name ? 0 : string(symbol))
            .number(FunctionField::File, level.file ? string(*level.file) : 0));
    return known->second;
  }

  uint64_t stand_in_for(resolve::FunctionId unnamed) {
    const uint64_t name = string(analysis::name_of_code(unnamed, store_.symbolizer()));
    const auto [known, is_new] = stand_ins_.try_emplace(name);
    if (!is_new) return known->second;
    known->second = ++function_count_;
    put(ProfileField::Function, Message<FunctionField>()
                                    .number(FunctionField::Id, known->second)
                                    .number(FunctionField::Name, name));
    return known->second;
  }

  static bool is_file(const resolve::Dso* dso) {
    return dso != nullptr && dso->kind() == resolve::Dso::Kind::File;
  }

  uint64_t mapping(const resolve::Dso* dso, uint64_t address,
                   std::span<const resolve::InlineFrame> levels) {
    const auto [known, is_new] = mapping_ids_.try_emplace(dso, mappings_.size() + 1);
    if (is_new)
      mappings_.push_back({dso, is_file(dso) ? kFileAddresses : Range<uint64_t>{address, address}});
    UsedDso& used = mappings_[known->second - 1];
    used.addresses = {std::min(used.addresses.start, address),
                      std::max(used.addresses.end, address + 1)};
    used.has_lines |= levels.front().file != nullptr;
    used.has_inlined_frames |= levels.size() > 1;
    return known->second;
  }

  // Each mapping claims to have its functions, or pprof would take them from the local file of that
  // path, which for a guest's program is another program.
  void write_mapping(uint64_t id, const UsedDso& used) {
    const resolve::Dso::Description* const dso = used.dso ? &used.dso->description() : nullptr;
    put(ProfileField::Mapping,
        Message<MappingField>()
            .number(MappingField::Id, id)
            .number(MappingField::Start, used.addresses.start)
            .number(MappingField::Limit, used.addresses.end)
            .number(MappingField::File, dso ? string(*dso->path) : string("[unknown]"))
            .number(MappingField::BuildId, dso ? string(dso->build_id.hex()) : 0)
            .number(MappingField::HasFunctions, 1)
            .number(MappingField::HasFiles, used.has_lines ? 1 : 0)
            .number(MappingField::HasLines, used.has_lines ? 1 : 0)
            .number(MappingField::HasInlinedFrames, used.has_inlined_frames ? 1 : 0));
  }

  analysis::SampleSelection& samples_;
  resolve::SymbolStore& store_;
  ExportFile& out_;
  std::optional<PprofScrape> scrape_;
  std::vector<size_t> events_;
  std::vector<uint32_t> location_ids_;  // by frame
  uint32_t location_count_ = 0;
  uint64_t function_count_ = 0;
  absl::flat_hash_map<std::string, uint64_t> strings_;
  absl::flat_hash_map<std::pair<analysis::SampleKeyId, bool>, std::string> labels_;
  absl::flat_hash_map<std::pair<resolve::FunctionId, Name>, uint64_t> functions_;
  absl::flat_hash_map<uint64_t, uint64_t> stand_ins_;  // by the string of their name
  absl::flat_hash_map<const resolve::Dso*, uint64_t> mapping_ids_;
  std::vector<UsedDso> mappings_;
  std::vector<uint64_t> numbers_;
};

}  // namespace

void write_pprof(analysis::SampleSelection& samples, const analysis::StackLevels& /*levels*/,
                 ExportFile& out) {
  analysis::SortKeys keys{dimensions::kComm,     dimensions::kVcpu,        dimensions::kTgid,
                          dimensions::kGuestPid, dimensions::kGuestCgroup, dimensions::kGuestState};
  analysis::add_keys(
      keys, {dimensions::kOwner, dimensions::kSide, dimensions::kHost, dimensions::kLabel});
  if (samples.wall_clock()) analysis::add_keys(keys, {dimensions::kTid, dimensions::kGuestTid});
  const analysis::Profile profile = samples.count({.keys = keys});
  PprofWriter(samples, std::nullopt, out).write(profile);
}

void write_scraped_pprof(analysis::SampleSelection& samples, const PprofScrape& scrape,
                         ExportFile& out) {
  const analysis::Profile profile =
      samples.count({.keys = {dimensions::kComm, dimensions::kGuestCgroup, dimensions::kGuestState,
                              dimensions::kOwner, dimensions::kSide}});
  PprofWriter(samples, scrape, out).write(profile);
}

}  // namespace kvmprof::output
