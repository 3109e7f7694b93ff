#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "kvmprof/base/os/output_file.h"

struct archive;

namespace kvmprof::output {

// Writes a .tar.bz2 that only its owner may read. It gets its name in finish(), so a failure
// leaves an earlier file alone. Errors throw Error.
class TarFile {
 public:
  explicit TarFile(std::string path);

  void add_file(const std::string& name, int fd);
  void add_file(const std::string& name, Bytes contents);
  void add_link(const std::string& name, const std::string& target);
  // Returns the size.
  uint64_t finish();

 private:
  void add_header(const std::string& name, mode_t mode, uint64_t size,
                  const char* target = nullptr);
  void write(Bytes bytes);
  void check(int64_t result) const;

  OutputFile file_;
  std::unique_ptr<archive, int (*)(archive*)> tar_;
};

}  // namespace kvmprof::output
