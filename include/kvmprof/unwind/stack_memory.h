#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kvmprof/base/address.h"
#include "kvmprof/base/bytes.h"

namespace kvmprof::unwind {

// The memory of a stopped thread, as far as it is known.
class Memory {
 public:
  struct Window {
    uint64_t start = 0;
    Bytes bytes;
  };

  virtual ~Memory() = default;

  // A part that lies in our own memory, and so can be read without a call for each word.
  virtual Window window() const { return {}; }
  // A little-endian integer of 1, 2, 4 or 8 bytes.
  virtual std::optional<uint64_t> read(uint64_t address, size_t size) = 0;
  // Whether a read at `address` failed only because too little of the stack was copied.
  virtual bool is_cut_off(uint64_t /*address*/) const { return false; }
};

// The top of a stack, as the kernel copies it into a sample.
class StackCopy final : public Memory {
 public:
  // `cut` says that the stack may go on past `bytes`.
  StackCopy(uint64_t start, Bytes bytes, bool cut)
      : start_(start), bytes_(bytes, std::endian::little), cut_(cut) {}

  Window window() const override { return {start_, bytes_.at(0).rest()}; }

  std::optional<uint64_t> read(uint64_t address, size_t size) override {
    ByteReader reader = bytes_.at(address - start_);
    const uint64_t value = reader.word(size);
    return reader.ok() ? std::optional(value) : std::nullopt;
  }

  bool is_cut_off(uint64_t address) const override {
    return cut_ && range_of(start_, kUsualStackLimit).contains(address);
  }

 private:
  static constexpr uint64_t kUsualStackLimit = uint64_t{8} << 20;

  uint64_t start_;
  ByteReader bytes_;
  bool cut_;
};

}  // namespace kvmprof::unwind
