#include "destinations/recent_records.h"

#include "destinations/destination.h"

namespace kvmprof::record {
namespace {

constexpr uint64_t kLargestBlockBytes = 128 << 10;
constexpr uint64_t kFewestBlocks = 8;
constexpr uint64_t kLongestBlockNs = 1'000'000'000;

}  // namespace

void RecentRecords::add(const perfdata::Record& record, Bytes encoded) {
  open_.records.push(record, encoded, false);
  open_.newest = std::max(open_.newest, record.time);
  if (open_.records.memory() >= std::min(kLargestBlockBytes, most_bytes_ / kFewestBlocks)) seal();
  if (memory() <= most_bytes_) return;
  drop_while([this](const Block&) { return memory() > most_bytes_; });
  roomy_since_ = whole_since_;
}

void RecentRecords::begin_at(uint64_t now) {
  seal();
  drop_while([](const Block&) { return true; });
  whole_since_ = now;
  roomy_since_ = 0;
}

void RecentRecords::drop_old(uint64_t now) {
  if (now >= next_seal_) {
    seal();
    next_seal_ = now + kLongestBlockNs;
  }
  whole_since_ = std::max(whole_since_, now - std::min(now, span_));
  drop_while([&](const Block& block) { return block.newest + span_ < now; });
}

void RecentRecords::seal() {
  if (open_.records.empty()) return;
  open_.records.shrink_to_fit();
  sealed_bytes_ += open_.records.memory();
  blocks_.push_back(std::make_shared<const Block>(std::exchange(open_, {})));
}

// Records of one time, such as a guest's task and its sample, may lie in two blocks. So what stays
// of the last time is as good as dropped too.
void RecentRecords::drop_while(const std::function<bool(const Block&)>& must_go) {
  while (borrowers_ == 0 && !blocks_.empty() && must_go(*blocks_.front())) {
    const Block& block = *blocks_.front();
    block.records.for_each(std::bind_front(&WindowEdge::pass, &edge_));
    whole_since_ = std::max(whole_since_, block.newest + 1);
    sealed_bytes_ -= block.records.memory();
    blocks_.pop_front();
  }
}

std::shared_ptr<RecentRecords::Loan> RecentRecords::lend(uint64_t since) {
  seal();
  return std::make_shared<Loan>(*this, since);
}

RecentRecords::Loan::Loan(const RecentRecords& lender, uint64_t since)
    : lender_(&lender),
      blocks_(lender.blocks_),
      start_(std::max(since, lender.whole_since_)),
      lacked_room_(since < lender.roomy_since_) {
  ++lender_->borrowers_;
}

void RecentRecords::Loan::give_back_edge() {
  if (const RecentRecords* const lender = std::exchange(lender_, nullptr)) --lender->borrowers_;
}

std::optional<perfdata::TimeSpan> RecentRecords::Loan::write_to(
    perfdata::Writer& writer, const std::function<ByteBuffer()>& more) {
  WindowEdge edge = lender_->edge_;
  give_back_edge();
  const ByteBuffer added = more();
  std::optional<perfdata::TimeSpan> sample_times;
  bool has_begun = false;
  const auto take = [&](const perfdata::Record& record, Bytes encoded) {
    if (!has_begun && record.time < start_) return edge.pass(record, encoded);
    if (!std::exchange(has_begun, true)) edge.begin_file(writer, added);
    writer.write(edge.in_file(record, encoded));
    if (record.type == perfdata::RecordType::Sample) extend(sample_times, record.time);
  };
  for (; !blocks_.empty(); blocks_.pop_front()) blocks_.front()->records.for_each(take);
  if (!has_begun) edge.begin_file(writer, added);
  return sample_times;
}

}  // namespace kvmprof::record
