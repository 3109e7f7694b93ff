#pragma once

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "kvmprof/base/address.h"

namespace kvmprof::record {

// What was laid over ranges of addresses, less what has been wholly covered since. Laying it again
// in the same order gives the same picture.
template <typename T>
class RangeMap {
 public:
  void add(AddressRange range, T item) {
    erase(range);
    layers_.insert_or_assign({range.start, range.end}, Layer{++count_, std::move(item)});
  }

  void erase(AddressRange range) {
    auto layer = layers_.lower_bound({range.start, 0});
    while (layer != layers_.end() && layer->first.first < range.end) {
      layer = layer->first.second <= range.end ? layers_.erase(layer) : std::next(layer);
    }
  }

  void for_each(const auto& visit) const {
    std::vector<const Layer*> in_order;
    in_order.reserve(layers_.size());
    for (const auto& [range, layer] : layers_) in_order.push_back(&layer);
    std::ranges::sort(in_order, {}, &Layer::number);
    for (const Layer* const layer : in_order) visit(layer->item);
  }

 private:
  struct Layer {
    uint64_t number;
    T item;
  };

  std::map<std::pair<uint64_t, uint64_t>, Layer> layers_;
  uint64_t count_ = 0;
};

}  // namespace kvmprof::record
