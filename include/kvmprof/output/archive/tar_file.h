#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <string_view>

#include "kvmprof/base/os/file.h"

namespace kvmprof::output {

// Writes a .tar.bz2 that only its owner may read. It gets its name in finish(), so a failure
// leaves an earlier file alone. Errors throw Error.
class TarFile {
 public:
  explicit TarFile(std::string path);
  ~TarFile();

  void add_file(std::string_view name, int fd);
  void add_file(std::string_view name, Bytes contents);
  void add_link(std::string_view name, std::string_view target);
  // Returns the size.
  uint64_t finish();

 private:
  class Stream;

  void add_header(char type, std::string_view name, uint64_t size, mode_t mode,
                  std::string_view target = {});
  void add_padded(Bytes contents);

  std::unique_ptr<Stream> stream_;
};

}  // namespace kvmprof::output
