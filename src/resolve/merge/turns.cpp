#include "merge/turns.h"

namespace kvmprof::resolve {

// Workers begin their items in order, so the item whose turn it is always has a thread.
void Turns::run(Workers& workers, size_t items, const std::function<void(size_t)>& task) {
  present_ = 0;
  workers.for_each(items, [&](size_t item, size_t /*worker*/) {
    try {
      task(item);
      await(item);
      const std::scoped_lock lock(mutex_);
      ++present_;
      changed_.notify_all();
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
      changed_.notify_all();
      std::rethrow_exception(failure_);
    }
  });
}

void Turns::await(size_t item) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return present_ == item || failure_; });
  if (failure_) throw Abandoned();
}

}  // namespace kvmprof::resolve
