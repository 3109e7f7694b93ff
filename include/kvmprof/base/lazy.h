#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <utility>

namespace kvmprof::inline base {

// A value that is made when it is first asked for, by whichever thread asks first.
template <typename T>
class Lazy {
 public:
  explicit Lazy(std::function<T()> make) : make_(std::move(make)) {}

  const T& get() const {
    std::call_once(once_, [this] {
      value_.emplace(make_());
      make_ = nullptr;  // only now, since the next caller tries again after an exception
    });
    return *value_;
  }

 private:
  mutable std::once_flag once_;
  mutable std::function<T()> make_;
  mutable std::optional<T> value_;
};

}  // namespace kvmprof::inline base
