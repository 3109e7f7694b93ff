#pragma once

#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "kvmprof/perfdata/write/rewriter.h"
#include "kvmprof/resolve/jit/recorded_dumps.h"

#include "dump_contents.h"

namespace kvmprof::inject {

// Writes a file for each function in a recording's dumps, and makes the records that map them.
class JitInjector {
 public:
  JitInjector(const symbols::SearchPaths& paths, Diagnostics& diagnostics)
      : paths_(paths), diagnostics_(diagnostics) {}

  void take_dumps_of(perfdata::RecordSource& source);
  const std::vector<perfdata::BuildIdEntry>& images() const { return images_; }
  // They refer to this object.
  perfdata::RecordEdits take_edits();

 private:
  // Held open, since the dump's owner could put a link in its place.
  struct ImageFolder {
    std::string path;
    UniqueFd pinned;
  };

  void take(const resolve::RecordedDump& dump);
  std::vector<DumpContents::Placement> on_recordings_clock(const resolve::RecordedDump& dump,
                                                           const DumpContents& contents);
  ImageFolder folder_for(const resolve::RecordedDump& dump);
  void write_image(const JitImage& image, int32_t pid, const ImageFolder& folder, mode_t mode);
  void place(const resolve::RecordedDump& dump, const DumpContents::Placement& placement,
             const JitImage& image, int32_t pid, const perfdata::BuildIdEntry& file);
  void keep_off_placed_code(const resolve::KeptMap& later);
  // The addresses from the first to the last placed function that has any of `range`.
  AddressRange placed_within(int32_t pid, AddressRange range) const;
  void add(const resolve::KeptMap& model, const perfdata::MmapRecord& map, uint64_t time);

  const symbols::SearchPaths& paths_;
  Diagnostics& diagnostics_;
  std::span<const perfdata::Event> events_;
  std::vector<perfdata::BuildIdEntry> images_;
  std::map<int32_t, std::set<uint64_t>> numbers_;            // of each pid's files
  std::map<std::pair<int32_t, uint64_t>, uint64_t> placed_;  // from a pid and a start to the end
  std::vector<perfdata::RecordEdits::Addition> additions_;
  std::set<std::tuple<int32_t, uint64_t, uint64_t>> dropped_;  // maps by pid, time and start
};

}  // namespace kvmprof::inject
