#include "kvmprof/base/os/nameless_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <filesystem>

namespace kvmprof::inline base {

UniqueFd make_nameless_file() {
  std::error_code none;
  const std::string folder = std::filesystem::temp_directory_path(none);
  UniqueFd file(open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR));
  return file ? std::move(file) : UniqueFd(memfd_create("nameless", MFD_CLOEXEC));
}

}  // namespace kvmprof::inline base
