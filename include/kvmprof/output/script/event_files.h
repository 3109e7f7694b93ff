#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/os/output_file.h"
#include "kvmprof/base/text_buffer.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::output {

// `script --per-event-dump`: a file PREFIX.EVENT.dump for each name that an event has.
class EventFiles {
 public:
  struct Written {
    std::string path;
    uint64_t bytes = 0;
    uint64_t samples = 0;
  };

  EventFiles(const std::string& prefix, const perfdata::Metadata& metadata);

  void add_sample(size_t event, std::string_view text);
  // Gives the files their names.
  std::vector<Written> commit();

 private:
  struct File {
    explicit File(const std::string& path) : file(path), text(file.fd()), written{path} {}

    OutputFile file;
    Output text;
    Written written;
  };

  std::map<std::string, File> files_;  // by path
  std::vector<File*> by_event_;
};

}  // namespace kvmprof::output
