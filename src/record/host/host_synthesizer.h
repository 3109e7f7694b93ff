#pragma once

#include <vector>

#include "kvmprof/base/diagnostics.h"

#include "files/hit_tracker.h"
#include "files/mapped_files.h"
#include "files/vdso_images.h"
#include "host/running_kernel.h"

namespace kvmprof::record {

// Sees to it that the host's addresses can be named later: writes what ran before we began, follows
// what is mapped afterwards, and saves the files that were hit.
class HostSynthesizer {
 public:
  // `attr` says which maps are wanted, and in which form.
  HostSynthesizer(RecordSink& sink, const perfdata::Attr& attr, HostKernel kernel,
                  size_t spare_descriptors);

  void describe_kernel();
  // False when we may not see its maps.
  bool describe_running_process(int pid);

  // Each comes before the record is written.
  void observe(const perfdata::Sideband& sideband);
  void observe(const perfdata::Sample& sample) { hits_.add_sample(sample); }
  // To be called a few times a second.
  void tidy() { hits_.sweep(); }

  std::vector<perfdata::BuildIdEntry> build_ids() const;
  // In the background: one that is at risk of losing its names, or else a small one.
  void start_saving_a_file(BuildIdCacheWriter& cache);
  // Those that were hit and that their path does not lead to, or no longer.
  void save_unreachable_files(BuildIdCacheWriter& cache, Diagnostics& diagnostics);
  // False when none is left.
  bool save_a_hit_file(BuildIdCacheWriter& cache, Diagnostics& diagnostics);
  // Its symbols and vdsos, each only once.
  void save_kernel(BuildIdCacheWriter& cache);

 private:
  const MappedFile* add_mapping(const perfdata::MmapRecord& map, uint64_t time);

  RecordSink& sink_;
  perfdata::Attr attr_;
  HostKernel kernel_;
  perfdata::BuildIdEntry kernel_entry_;
  MappedFiles files_;
  VdsoImages vdsos_;
  HitTracker hits_;
};

}  // namespace kvmprof::record
