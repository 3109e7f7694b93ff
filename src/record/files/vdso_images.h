#pragma once

#include <vector>

#include "kvmprof/perfdata/header/metadata.h"

#include "files/build_id_cache_writer.h"
#include "collect/record_sink.h"

namespace kvmprof::record {

// The code that the kernel maps into every process. The vdso is in no file, and 32-bit processes
// get an image of their own.
class VdsoImages {
 public:
  explicit VdsoImages(RecordSink& sink) : sink_(sink) {}

  void synthesize_own();
  // Takes the 32-bit image from the first process that has it. Call this before writing the map.
  void observe(const perfdata::MmapRecord& map);

  std::vector<perfdata::BuildIdEntry> build_ids() const;
  void save_new(BuildIdCacheWriter& cache);

 private:
  struct Image {
    std::string_view name;
    BuildId build_id;
    ByteBuffer bytes;
  };

  void add(std::string_view name, size_t word_size, ByteBuffer bytes);

  RecordSink& sink_;
  std::vector<Image> images_;
  size_t saved_ = 0;
};

}  // namespace kvmprof::record
