#include "options/common_options.h"

#include <gtest/gtest.h>

#include "fake_tree.h"

namespace kvmprof::cli {
namespace {

std::pair<std::string, std::string> vm_and_path(const std::string& value) {
  Options options;
  ksyms::KernelFiles files;
  declare_guest_roots(options, files);
  options.parse({"--guestroot", value});
  return {files.guest_roots.at(0).vm, files.guest_roots.at(0).path};
}

TEST(GuestPaths, WhatExistsDecidesWhereTheVmEnds) {
  const FakeTree tree;
  tree.write("db=x", "");
  const std::string path = tree.root() + "/db=x";
  using Pair = std::pair<std::string, std::string>;
  EXPECT_EQ(vm_and_path(path), Pair("", path));
  EXPECT_EQ(vm_and_path("web1=" + path), Pair("web1", path));
  EXPECT_EQ(vm_and_path("guest=web1=" + path), Pair("guest=web1", path));
  EXPECT_EQ(vm_and_path("guest=web1=missing"), Pair("guest=web1", "missing"));
}

}  // namespace
}  // namespace kvmprof::cli
