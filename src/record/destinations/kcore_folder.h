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
// a folder. Any other folder is left alone. If the recording does not begin, all stays as it was.
class EarlierKcoreFolder {
 public:
  explicit EarlierKcoreFolder(std::string path);
  EarlierKcoreFolder(const EarlierKcoreFolder&) = delete;
  EarlierKcoreFolder& operator=(const EarlierKcoreFolder&) = delete;
  ~EarlierKcoreFolder();

  void keep_as_previous();

 private:
  std::string path_;
  std::string aside_;  // where the folder is meanwhile, if there is one
};

}  // namespace kvmprof::record
