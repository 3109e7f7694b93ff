#pragma once

#include <fcntl.h>
#include <ftw.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <string_view>

#include <gtest/gtest.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"

namespace kvmprof {

// A temporary folder that stands in for /proc or /sys.
class FakeTree {
 public:
  FakeTree() {
    if (mkdtemp(root_.data()) == nullptr) fail_errno("cannot create {}", root_);
  }
  FakeTree(const FakeTree&) = delete;
  FakeTree& operator=(const FakeTree&) = delete;
  ~FakeTree() {
    const auto remove_entry = [](const char* path, const struct stat*, int, FTW*) {
      return std::remove(path);
    };
    nftw(root_.c_str(), remove_entry, 16, FTW_DEPTH | FTW_PHYS);
  }

  const std::string& root() const { return root_; }

  void write(const std::string& path, std::string_view text) const {
    const UniqueFd fd(creat(prepare(path).c_str(), 0644));
    ASSERT_TRUE(write_fully(fd.get(), as_bytes(text)));
  }

  void link(const std::string& path, const std::string& target) const {
    ASSERT_EQ(symlink(target.c_str(), prepare(path).c_str()), 0);
  }

 private:
  std::string prepare(const std::string& path) const {
    std::string full = root_ + "/" + path;
    make_directories(std::string(directory_name(full)), 0755);
    return full;
  }

  std::string root_ = testing::TempDir() + "kvmprof-XXXXXX";
};

}  // namespace kvmprof
