#include "kvmprof/base/notes.h"

#include "kvmprof/base/text.h"

namespace kvmprof::inline base {
namespace {

// A damaged file can have something wrong with each of its million names.
constexpr size_t kMaxNotes = 200;

}  // namespace

Notes::Sink Notes::redirect(Sink sink) {
  const std::scoped_lock lock(mutex_);
  return std::exchange(sink_, std::move(sink));
}

void Notes::add_text(std::string text) {
  const std::scoped_lock lock(mutex_);
  if (seen_.size() == kMaxNotes) return;
  const auto [note, added] = seen_.insert(std::move(text));
  if (!added) return;
  sink_(printable(*note));
  if (seen_.size() == kMaxNotes) sink_("further notes are left out");
}

}  // namespace kvmprof::inline base
