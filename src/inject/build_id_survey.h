#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "kvmprof/inject/injection.h"
#include "kvmprof/resolve/sample_resolver.h"

namespace kvmprof::inject {

// Copies a file to the build-id cache. A failure is only counted.
void cache_file(const perfdata::BuildIdEntry& entry, int fd, const symbols::SearchPaths& paths,
                Diagnostics& diagnostics);

// Reads a recording to its end, and finds the build ids that its table lacks. What the recording
// tells elsewhere goes first. The disk is asked only on the machine that recorded, and only about
// the very file that was mapped, since a wrong id would vouch for wrong names ever after.
class BuildIdSurvey : private resolve::SampleSink {
 public:
  BuildIdSurvey(std::unique_ptr<perfdata::RecordSource> source, const InjectionSettings& settings,
                Diagnostics& diagnostics);

  const perfdata::Metadata& metadata() const { return resolver_.metadata(); }
  // The files of those, and of the listed ones, go into the cache.
  std::vector<perfdata::BuildIdEntry> missing_entries();

 private:
  struct MappedCode {
    int32_t machine = perfdata::kHostMachine;
    perfdata::CpuMode mode = perfdata::CpuMode::User;
    std::string path;  // as in the table
    perfdata::Inode inode;
    BuildId build_id;

    auto operator<=>(const MappedCode&) const = default;
  };

  void on_sideband(const perfdata::Record& record, const perfdata::Sideband& decoded,
                   Name comm) override;
  void on_extension(const perfdata::Extension& extension, uint64_t time) override;

  std::set<std::string> sampled_names();
  BuildId told_id(const MappedCode& code) const;
  BuildId present_id(const MappedCode& code) const;
  void cache(const perfdata::BuildIdEntry& entry) const;

  BuildIdScope scope_;
  const symbols::SearchPaths& paths_;
  Diagnostics& diagnostics_;
  Diagnostics untold_;
  resolve::SampleResolver resolver_;
  std::set<MappedCode> mapped_;
  std::map<std::tuple<int32_t, std::string, perfdata::Inode>, BuildId> identities_;
};

}  // namespace kvmprof::inject
