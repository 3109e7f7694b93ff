#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <span>
#include <type_traits>
#include <utility>

#include "kvmprof/base/prefetch.h"

namespace kvmprof::inline base {

// A vector for large tables of plain values. It grows by realloc, which moves a large block's pages
// instead of its bytes. A std::vector faults in twice its final size, and briefly holds two copies.
template <typename T>
class GrowingArray {
 public:
  GrowingArray() = default;
  GrowingArray(const GrowingArray& other) {
    reserve(other.size_);
    std::uninitialized_copy(other.begin(), other.end(), begin());
    size_ = other.size_;
  }
  GrowingArray(GrowingArray&& other) noexcept { swap(other); }
  GrowingArray& operator=(GrowingArray other) noexcept {
    swap(other);
    return *this;
  }
  ~GrowingArray() { std::free(items_); }

  size_t size() const { return size_; }
  T* begin() { return items_; }
  T* end() { return items_ + size_; }
  const T* begin() const { return items_; }
  const T* end() const { return items_ + size_; }
  T& operator[](size_t index) { return std::span(items_, size_)[index]; }
  const T& operator[](size_t index) const { return std::span(items_, size_)[index]; }

  void push_back(T item) {
    reserve(size_ + 1);
    std::construct_at(items_ + size_++, item);
  }
  // Adds default items as far as is needed to have the one at `index`.
  T& reach(size_t index) {
    if (index >= size_) {
      reserve(index + 1);
      std::uninitialized_value_construct(end(), items_ + index + 1);
      size_ = index + 1;
    }
    return items_[index];
  }
  // Asks for an item that will soon be needed. There may be none at `index` yet.
  void prefetch(size_t index) const {
    if (index < size_) prefetch_line(items_ + index);
  }

 private:
  void reserve(size_t count) {
    if (count > capacity_) [[unlikely]] {
      grow(std::max({count, 2 * capacity_, size_t{8}}));
    }
  }

  [[gnu::noinline]] void grow(size_t capacity) {
    static_assert(std::is_trivially_copyable_v<T>);
    void* const moved = reallocarray(static_cast<void*>(items_), capacity, sizeof(T));
    if (moved == nullptr) {
      if (const std::new_handler handler = std::get_new_handler()) handler();
      throw std::bad_alloc();
    }
    items_ = static_cast<T*>(moved);
    capacity_ = capacity;
  }

  void swap(GrowingArray& other) noexcept {
    std::swap(items_, other.items_);
    std::swap(size_, other.size_);
    std::swap(capacity_, other.capacity_);
  }

  T* items_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace kvmprof::inline base
