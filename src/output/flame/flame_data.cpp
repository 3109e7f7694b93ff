// The data is six columns, each after its size, and then deflated. Like values stand together and
// are made small, because that is what deflate does well with. Numbers are LEB128.
//
//   texts    every text of the head, in its order, each ended by a newline
//   head     title, colours, events, labels and sizes; each label lists its callees by frequency
//   nodes    in preorder, without the root: flags, and how many callees lie between a node and its
//            previous sibling in that list
//   places   for each cell of each node: how many events and slices lie between it and the previous
//   counts   its samples, and whether the node has another cell
//   weights  how far its weight is from that of as many average samples
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/escaping.h>
#include <protozero/buffer_string.hpp>
#include <protozero/varint.hpp>

#include "flame/flame_colors.h"
#include "flame/flame_names.h"
#include "flame/flame_parts.h"

namespace kvmprof::output {
namespace {

using Cell = analysis::FlameTimeline::Cell;

constexpr uint64_t kHasChildren = 1;
constexpr uint64_t kHasNextSibling = 2;
constexpr uint64_t kHasCells = 4;
constexpr int kFlagBits = 3;

struct PackedColumn {
  void number(uint64_t value) { protozero::add_varint_to_buffer(&bytes, value); }
  void signed_number(int64_t value) { number(protozero::encode_zigzag64(value)); }

  std::string bytes;
};

// Exact periods would be most of the data, so a period becomes a weight, of which an average sample
// has a fixed amount. What rounding takes from one cell goes to the next, so the weight of a whole
// subtree is off by less than one.
class Scale {
 public:
  Scale(const analysis::Counts& total, uint64_t weight_of_sample)
      : total_(total), weight_of_sample_(weight_of_sample) {}

  static uint64_t weight_of_sample(const analysis::Counts& total) {
    constexpr uint64_t kLeastOfEvent = uint64_t{1} << 22;
    constexpr uint64_t kLeastOfSample = 16;
    return std::max(kLeastOfEvent / total.samples, kLeastOfSample);
  }

  int64_t excess_weight(const analysis::Counts& counts) {
    if (total_.period == 0) return 0;
    passed_ += counts;
    const long double share = static_cast<long double>(passed_.period) / total_.period;
    const int64_t excess =
        std::llround((share * total_.samples - passed_.samples) * weight_of_sample_);
    return excess - std::exchange(excess_, excess);
  }

 private:
  analysis::Counts total_;
  uint64_t weight_of_sample_;
  analysis::Counts passed_;
  int64_t excess_ = 0;
};

class FlamePacker {
 public:
  explicit FlamePacker(const analysis::FlameTimeline& timeline)
      : timeline_(timeline), tree_(timeline.tree()), callees_(tree_.labels.size()) {
    for (const auto& event : timeline.events()) {
      const uint64_t weight = Scale::weight_of_sample(event.total);
      scales_.emplace_back(Scale(event.total, weight), Scale(event.base_total, weight));
    }
    rank_callees();
    find_cells();
  }

  std::string pack(std::string_view title) {
    put_head(title);
    put_nodes();
    PackedColumn all;
    for (const PackedColumn* column : {&texts_, &head_, &nodes_, &places_, &counts_, &weights_}) {
      all.number(column->bytes.size());
      all.bytes += column->bytes;
    }
    return std::move(all.bytes);
  }

 private:
  std::pair<uint32_t, uint32_t> call_of(uint32_t node) const {
    return {tree_.edges[tree_.edges[node].parent].label, tree_.edges[node].label};
  }

  void rank_callees() {
    absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint32_t> calls;  // uses, and later ranks
    for (uint32_t node = 1; node < tree_.edges.size(); ++node) ++calls[call_of(node)];
    for (const auto& [call, uses] : calls) callees_[call.first].push_back(call.second);
    for (uint32_t caller = 0; caller < callees_.size(); ++caller) {
      std::ranges::sort(callees_[caller], {}, [&](uint32_t callee) {
        return std::pair(~calls[{caller, callee}], callee);
      });
      for (uint32_t rank = 0; const uint32_t callee : callees_[caller])
        calls[{caller, callee}] = rank++;
    }
    ranks_.resize(tree_.edges.size());
    for (uint32_t node = 1; node < ranks_.size(); ++node) ranks_[node] = calls[call_of(node)];
  }

  void find_cells() {
    cell_starts_.resize(tree_.edges.size() + 1);
    for (const Cell& cell : timeline_.cells()) ++cell_starts_[cell.node + 1];
    std::partial_sum(cell_starts_.begin(), cell_starts_.end(), cell_starts_.begin());
  }

  void put_texts(std::initializer_list<std::string_view> texts) {
    for (const std::string_view text : texts) texts_.bytes.append(text) += '\n';
  }

  void put_head(std::string_view title) {
    put_texts({title});
    head_.number(kFlameRealms.size());
    for (const FlameRealm& realm : flame_realms(timeline_.is_wall_clock()))
      put_texts({realm.name, css_color(realm.rgb)});
    head_.number(kFlameChanges.size());
    for (const FlameChange& change : kFlameChanges) {
      put_texts({change.name, css_color(change.rgb)});
      head_.signed_number(change.below);
    }
    head_.number(timeline_.events().size());
    for (const auto& event : timeline_.events()) {
      put_texts({event.name});
      head_.number(Scale::weight_of_sample(event.total));
      head_.number(event.base_total.samples > 0 ? 1 : 0);
      // The nanoseconds of an average sample, for an event that is shown as time.
      for (const analysis::Counts& total : {event.total, event.base_total})
        head_.number(timeline_.is_wall_clock() && total.samples > 0 ? total.period / total.samples
                                                                    : 0);
    }
    head_.number(tree_.labels.size());
    for (uint32_t id = 0; const uint32_t peer : find_peers(tree_)) put_label(id++, peer);
    head_.number(timeline_.start_nanoseconds());
    head_.number(timeline_.slice_count());
    head_.number(timeline_.slice_nanoseconds());
    head_.number(tree_.edges.size());
    head_.number(timeline_.cells().size());
  }

  void put_label(uint32_t id, uint32_t peer) {
    const analysis::FlameLabel& label = tree_.labels[id];
    put_texts({shared_caption(label), label.dso ? std::string_view(*label.dso) : "",
               css_color(color_of(label))});
    head_.number(realm_of(label));
    head_.number(is_code(label) ? 1 : 0);
    head_.number(id - peer);
    head_.number(callees_[id].size());
    for (const uint32_t callee : callees_[id]) head_.number(callee);
  }

  void put_nodes() {
    struct Pending {
      uint32_t node;
      uint64_t code;
    };
    analysis::FlameTree::Families families = tree_.families();
    std::vector<Pending> pending;  // the next is last
    const auto push_children = [&](uint32_t parent) {
      const std::span<uint32_t> children = families.children_of(parent);
      std::ranges::sort(children, {}, [&](uint32_t child) { return ranks_[child]; });
      for (size_t index = children.size(); index-- > 0;) {
        const uint64_t gap =
            ranks_[children[index]] - (index == 0 ? 0 : ranks_[children[index - 1]] + 1);
        const bool is_last = index + 1 == children.size();
        pending.push_back({children[index], gap << kFlagBits | (is_last ? 0 : kHasNextSibling)});
      }
      return !children.empty();
    };
    push_children(analysis::FlameTree::kRoot);
    while (!pending.empty()) {
      auto [node, code] = pending.back();
      pending.pop_back();
      if (push_children(node)) code |= kHasChildren;
      if (cell_starts_[node] != cell_starts_[node + 1]) code |= kHasCells;
      nodes_.number(code);
      put_cells(node);
    }
  }

  void put_cells(uint32_t node) {
    uint64_t next_place = 0;
    const uint32_t end = cell_starts_[node + 1];
    for (uint32_t index = cell_starts_[node]; index < end; ++index) {
      const Cell& cell = timeline_.cells()[index];
      const uint64_t place = cell.event * (uint64_t{timeline_.slice_count()} + 1) + cell.slice;
      places_.number(place - std::exchange(next_place, place + 1));
      counts_.number((cell.counts.samples - 1) << 1 | (index + 1 < end ? 1 : 0));
      auto& [scale, base_scale] = scales_[cell.event];
      weights_.signed_number(
          (timeline_.is_of_base(cell) ? base_scale : scale).excess_weight(cell.counts));
    }
  }

  const analysis::FlameTimeline& timeline_;
  const analysis::FlameTree& tree_;
  std::vector<std::pair<Scale, Scale>> scales_;  // by event
  std::vector<std::vector<uint32_t>> callees_;   // by label
  std::vector<uint32_t> ranks_;                  // by node: its label among its caller's callees
  std::vector<uint32_t> cell_starts_;            // by node
  PackedColumn texts_, head_, nodes_, places_, counts_, weights_;
};

std::string deflated(std::string_view data) {
  uLongf size = compressBound(data.size());
  std::string packed(size, '\0');
  if (compress(reinterpret_cast<Bytef*>(packed.data()), &size,
               reinterpret_cast<const Bytef*>(data.data()), data.size()) != Z_OK) {
    throw std::bad_alloc();
  }
  packed.resize(size);
  return packed;
}

}  // namespace

std::string pack_flame_data(const analysis::FlameTimeline& timeline, std::string_view title) {
  return absl::Base64Escape(deflated(FlamePacker(timeline).pack(title)));
}

}  // namespace kvmprof::output
