#include "files/hit_tracker.h"

#include <gtest/gtest.h>

#include "recording_fakes.h"

namespace kvmprof::record {
namespace {

class HitTrackerTest : public testing::Test {
 protected:
  HitTrackerTest() {
    hits_.add_mapping(7, {0x1000, 0x2000}, app_, 10);
    hits_.add_mapping(7, {0x5000, 0x6000}, library_, 30);
  }

  MappedFile app_;
  MappedFile library_;
  HitTracker hits_;
};

TEST_F(HitTrackerTest, ASampleHitsOnlyWhatItsProcessHasMapped) {
  hits_.add_sample(sample_at(40, 8, 0x1500));
  EXPECT_FALSE(app_.hit);
  hits_.add_process({.pid = 8, .parent = 7});
  hits_.add_sample(sample_at(50, 8, 0x1500));
  EXPECT_TRUE(app_.hit);
  EXPECT_FALSE(library_.hit);
}

TEST_F(HitTrackerTest, AStackCopyMayLeadAnywhere) {
  perfdata::Sample sample = sample_at(40);
  sample.user_stack = as_bytes("copy");
  hits_.add_sample(sample);
  EXPECT_TRUE(app_.hit && library_.hit);
}

TEST_F(HitTrackerTest, AnExecEndsEarlierMappingsAfterTwoSweeps) {
  hits_.add_process({.kind = ProcessChange::Kind::Exec, .pid = 7, .time = 20});
  hits_.sweep();
  hits_.sweep();
  hits_.add_sample(sample_at(40, 7, 0x1500));
  hits_.add_sample(sample_at(41, 7, 0x5500));
  EXPECT_FALSE(app_.hit);
  EXPECT_TRUE(library_.hit);
}

TEST_F(HitTrackerTest, AnUnusedFileIsNotTouchedAgain) {
  app_.unused = true;
  hits_.forget_unused_files();
  hits_.add_sample(sample_at(40, 7, 0x1500));
  EXPECT_FALSE(app_.hit);
}

}  // namespace
}  // namespace kvmprof::record
