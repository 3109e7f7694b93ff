#include "kvmprof/probe/protocol/table_pool.h"

#include <sys/mman.h>
#include <unistd.h>

#include <gtest/gtest.h>

namespace kvmprof::probe {
namespace {

TEST(TablePool, GivesAProbeOnlyTheVeryBytesThatItHas) {
  TablePool recorder = TablePool::create().value();
  const TablePool probe = TablePool::open(recorder.fd()).value();
  const ByteBuffer first(TablePool::kSmallestTable + 3, std::byte{1});
  ByteBuffer second = first;
  second.back() = std::byte{2};

  recorder.add(first);
  EXPECT_FALSE(probe.find(second));
  const std::byte* const place = probe.find(first).value().bytes().data();
  recorder.add(second);
  recorder.add(first);
  EXPECT_EQ(probe.find(first).value().bytes().data(), place);
  EXPECT_EQ(as_text(probe.find(second).value().bytes()), as_text(second));
}

TEST(TablePool, CannotBeChangedThroughItsDescriptor) {
  const TablePool pool = TablePool::create().value();
  EXPECT_FALSE(MemoryMap(pool.fd(), 4096, PROT_READ | PROT_WRITE, MAP_SHARED));
  EXPECT_EQ(pwrite(pool.fd(), "x", 1, 0), -1);
  EXPECT_EQ(ftruncate(pool.fd(), 0), -1);
}

}  // namespace
}  // namespace kvmprof::probe
