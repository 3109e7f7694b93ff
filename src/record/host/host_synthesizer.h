#pragma once

#include "files/build_id_cache_writer.h"
#include "files/hit_tracker.h"
#include "host/this_machine.h"

namespace kvmprof::record {

// Sees to it that the host's addresses can be named later: synthesizes what ran before we began,
// follows what is mapped afterwards, and saves the files that were hit.
class HostSynthesizer : public RecordObserver {
 public:
  // `attr` says which maps are wanted, and in which form. `jit` is shown the synthesized ones.
  HostSynthesizer(RecordSink& sink, const perfdata::Attr& attr, HostKernel kernel,
                  RecordObserver& jit, Synthesis wanted = {}, bool lists_all_files = false)
      : sink_(sink),
        attr_(attr),
        kernel_(std::move(kernel)),
        jit_(jit),
        wanted_(wanted),
        lists_all_files_(lists_all_files),
        files_(sink) {}

  void synthesize_kernel();
  // From /proc, the records that the kernel would have written when the process started. Says
  // nothing of one that is gone. False when we may not see its maps.
  bool synthesize_process(int pid, uint64_t time = 0);

  void on_map(const perfdata::MmapRecord& map, uint64_t time) override { add_mapping(map, time); }
  void on_process(const ProcessChange& change) override { hits_.add_process(change); }
  bool on_sample(size_t /*event*/, const perfdata::Sample& sample) override {
    hits_.add_sample(sample);
    return true;
  }
  void on_moment(Moment moment) override {
    if (moment == Moment::Flush) hits_.sweep();
  }

  MappedFiles& files() { return files_; }
  void forget_unused(RotationPreamble& preamble);
  // Which entries of closed files nothing will ask for again.
  enum class Forgettable : uint8_t { None, NotHit, All };
  // Closes the files that are deleted or in a container, once they are saved or can get no sample.
  // `cache` is null if nothing is saved. For every second or so.
  void let_go_of_files(BuildIdCacheWriter* cache, Forgettable forgettable);

  std::vector<perfdata::BuildIdEntry> build_ids() const;
  // The files that are at risk of losing their names, and after them the small ones.
  void save_in_background(BuildIdCacheWriter& cache);
  // True while the cache's thread is at work on one.
  bool save_large_files_in_background(BuildIdCacheWriter& cache);
  void save_unreachable_files(BuildIdCacheWriter& cache);
  // False when none is left.
  bool save_a_hit_file(BuildIdCacheWriter& cache);
  // The kernel's symbols and vdsos, each only once.
  void save_kernel(BuildIdCacheWriter& cache);

 private:
  // The vdso is in no file, and 32-bit processes get an image of their own.
  struct Vdso {
    std::string name;
    BuildId build_id;
    ByteBuffer bytes;
  };

  void add_vdso(std::string_view name, size_t word_size, Bytes bytes);
  void take_32_bit_vdso(const perfdata::MmapRecord& map);
  void synthesize_thread(int pid, int tid, int parent, uint64_t time);
  void synthesize_map(perfdata::MmapRecord map, uint64_t time);
  const MappedFile* add_mapping(const perfdata::MmapRecord& map, uint64_t time);

  RecordSink& sink_;
  perfdata::Attr attr_;
  HostKernel kernel_;
  RecordObserver& jit_;
  Synthesis wanted_;
  bool lists_all_files_;  // as if each had been hit
  perfdata::BuildIdEntry kernel_entry_;
  MappedFiles files_;
  std::vector<Vdso> vdsos_;
  size_t saved_vdsos_ = 0;
  HitTracker hits_;
};

}  // namespace kvmprof::record
