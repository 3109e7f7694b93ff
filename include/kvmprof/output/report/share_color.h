// perf's colours for a share of the samples.
#pragma once

#include <cmath>
#include <cstdint>

#include "kvmprof/base/text_buffer.h"

namespace kvmprof::output {

enum class Heat : uint8_t { Cold, Warm, Hot };

// A change counts by its size, whichever way it goes.
inline Heat heat_of(double percent) {
  return std::abs(percent) >= 5 ? Heat::Hot : std::abs(percent) > 0.5 ? Heat::Warm : Heat::Cold;
}

// Colours what is printed while it lives: red if hot, green if warm.
class ShareColor {
 public:
  ShareColor(double percent, bool enabled, TextBuffer& out)
      : heat_(enabled ? heat_of(percent) : Heat::Cold), out_(out) {
    if (heat_ != Heat::Cold) out_.put(heat_ == Heat::Hot ? "\033[31m" : "\033[32m");
  }
  ShareColor(const ShareColor&) = delete;
  ShareColor& operator=(const ShareColor&) = delete;
  ~ShareColor() {
    if (heat_ != Heat::Cold) out_.put("\033[m");
  }

 private:
  Heat heat_;
  TextBuffer& out_;
};

}  // namespace kvmprof::output
