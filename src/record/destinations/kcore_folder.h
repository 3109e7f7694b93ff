// A recording as `perf record --kcore` lays it out: a folder with the file `data`, and the running
// kernel's code, symbols and modules in `kcore_dir`.
#pragma once

#include <string>

#include "kvmprof/kvm/ram/kcore.h"

namespace kvmprof::record {

class KcoreFolder {
 public:
  // Fails unless the kernel's memory and addresses can be read.
  explicit KcoreFolder(std::string proc = "/proc");

  // Puts such a folder in the place of a finished recording. Throws Error.
  void wrap(const std::string& recording) const;

 private:
  ByteBuffer copy_code(std::string_view kallsyms, std::string_view modules) const;

  std::string proc_;
  kvm::Kcore memory_;
};

// Lets a file take the name `path`, and what has that name become `path`.old, where either is such
// a folder. Any other folder is left alone.
void make_way_for_recording(const std::string& path);

}  // namespace kvmprof::record
