#include "kvmprof/base/os/file.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <filesystem>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/shortage.h"
#include "kvmprof/base/os/stop_request.h"
#include "kvmprof/base/text.h"

namespace kvmprof::inline base {
namespace {

// Whole files are symbol lists and the like; this stops /dev/zero.
constexpr size_t kMaxWholeFile = size_t{512} << 20;

UniqueFd own_opened(long fd) {
  if (fd < 0) remember_shortage(errno);
  return UniqueFd(static_cast<int>(fd));
}

// An O_PATH descriptor pins the inode without opening it, so the check cannot be raced.
UniqueFd reopen_if_regular(const UniqueFd& pinned) {
  struct stat status{};
  if (!pinned || fstat(pinned.get(), &status) != 0) return {};
  if (!S_ISREG(status.st_mode)) {
    errno = S_ISDIR(status.st_mode) ? EISDIR : ENODEV;
    return {};
  }
  return own_opened(open(path_of_fd(pinned.get()).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

UniqueFd pin_in(const std::string& root, const std::string& path, uint64_t flags) {
  const UniqueFd folder = own_opened(open(root.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder) return {};
  const open_how how{.flags = O_PATH | O_CLOEXEC | flags,
                     .mode = 0,
                     .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
  return own_opened(syscall(SYS_openat2, folder.get(), path.c_str(), &how, sizeof how));
}

template <typename Transfer>
std::optional<size_t> repeat_until_done(size_t size, Transfer transfer) {
  size_t done = 0;
  while (done < size) {
    const ssize_t count = transfer(done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) return std::nullopt;
    if (count > 0) done += static_cast<size_t>(count);
  }
  return done;
}

}  // namespace

UniqueFd::~UniqueFd() {
  if (fd_ < 0) return;
  const int pending = errno;
  close(fd_);
  errno = pending;
}

MemoryMap::MemoryMap(int fd, size_t size, int protection, int flags) {
  void* const start = mmap(nullptr, size, protection, flags, fd, 0);
  if (start != MAP_FAILED) bytes_ = {static_cast<std::byte*>(start), size};
}

MemoryMap::~MemoryMap() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

UniqueFd open_for_reading(const std::string& path) {
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) fail_errno("cannot open {}", path);
  return fd;
}

UniqueFd open_regular_file(const std::string& path) {
  return reopen_if_regular(own_opened(open(path.c_str(), O_PATH | O_CLOEXEC)));
}

UniqueFd open_regular_file_in(const std::string& root, const std::string& path) {
  return reopen_if_regular(pin_in(root, path, 0));
}

UniqueFd open_folder_in(const std::string& root, const std::string& path) {
  return pin_in(root, path, O_DIRECTORY);
}

std::string path_of_fd(int fd) { return fmt::format("/proc/self/fd/{}", fd); }

uint64_t file_size(int fd) {
  struct stat status{};
  return fstat(fd, &status) == 0 ? static_cast<uint64_t>(status.st_size) : 0;
}

bool is_directory(const std::string& path) {
  std::error_code error;
  return std::filesystem::is_directory(path, error);
}

bool path_exists(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error);
}

std::optional<size_t> read_fully(int fd, MutableBytes buffer) {
  return repeat_until_done(buffer.size(), [&](size_t done) {
    return read(fd, buffer.data() + done, buffer.size() - done);
  });
}

std::optional<size_t> read_fully_at(int fd, MutableBytes buffer, uint64_t offset) {
  return repeat_until_done(buffer.size(), [&](size_t done) {
    return pread(fd, buffer.data() + done, buffer.size() - done, static_cast<off_t>(offset + done));
  });
}

bool write_fully(int fd, Bytes bytes) {
  while (!bytes.empty()) {
    size_t size = bytes.size();
    if (must_not_block() && lseek(fd, 0, SEEK_CUR) < 0) {
      if (!wait_briefly_for_room(fd)) return false;
      size = std::min<size_t>(size, PIPE_BUF);  // all that a pipe with room is sure to take
    }
    const ssize_t count = write(fd, bytes.data(), size);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) bytes = bytes.subspan(static_cast<size_t>(count));
  }
  return true;
}

std::optional<std::string> try_read_file(const std::string& path) {
  const UniqueFd fd = own_opened(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) return std::nullopt;
  std::string text;
  // Files in /proc and pipes claim a size of zero.
  for (size_t room = std::max<size_t>(file_size(fd.get()) + 1, 4096); room <= kMaxWholeFile;
       room *= 2) {
    const size_t have = text.size();
    text.resize(room);
    const auto count = read_fully(fd.get(), std::as_writable_bytes(std::span(text)).subspan(have));
    if (!count) return std::nullopt;
    text.resize(have + *count);
    if (text.size() < room) return text;
  }
  errno = EFBIG;
  return std::nullopt;
}

std::string read_file(const std::string& path) {
  std::optional<std::string> text = try_read_file(path);
  if (!text) fail_errno("cannot read {}", path);
  return std::move(*text);
}

std::string read_line(const std::string& path) {
  const std::string text = try_read_file(path).value_or("");
  return text.substr(0, text.find('\n'));
}

std::string read_link(const std::string& path) {
  std::error_code error;
  std::string target = std::filesystem::read_symlink(path, error);
  errno = error.value();
  return target;
}

std::vector<std::string> list_directory(const std::string& path) {
  std::vector<std::string> names;
  std::error_code error;
  // A folder in /proc can vanish while it is read, which operator++ would throw for.
  for (std::filesystem::directory_iterator entry(path, error); entry != end(entry);
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  remember_shortage(error.value());
  std::ranges::sort(names);
  return names;
}

std::vector<int> list_numbered_entries(const std::string& path) {
  std::vector<int> numbers;
  for (const std::string& name : list_directory(path)) {
    if (const auto number = parse_integer<int>(name)) numbers.push_back(*number);
  }
  std::ranges::sort(numbers);
  return numbers;
}

bool make_directories(const std::string& path, mode_t mode) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    if (mkdir(path.substr(0, end).c_str(), mode) != 0 && errno != EEXIST) return false;
  }
  return true;
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string_view directory_name(std::string_view path) {
  const size_t slash = path.rfind('/');
  return slash == std::string_view::npos ? "." : path.substr(0, slash);
}

}  // namespace kvmprof::inline base
