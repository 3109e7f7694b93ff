#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kvmprof/perfdata/extensions/extension.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::resolve {

// What one JIT map or dump says that each address held, over time.
class CodeHistory {
 public:
  struct Piece {
    AddressRange range;
    std::string name;
    std::weak_ptr<const Dso> dso;  // made for the first sample in it
  };
  struct Answer {
    bool is_claimed = false;
    Piece* piece = nullptr;  // none if the code has gone, or may be either of two
    uint64_t holds_until = UINT64_MAX;
  };

  // A dump dates its entries. A map's line may be written long after its code first ran.
  explicit CodeHistory(bool is_dated) : is_dated_(is_dated) {}

  bool empty() const { return segments_.empty(); }
  // In the order of the file. False, and all is forgotten, once entries overlap beyond reason.
  bool add(perfdata::JitNames::Entry entry);
  Answer find(uint64_t address, uint64_t time) const;
  // Adds the names of the addresses that only ever had one.
  void add_sole_names(symbols::SymbolTableBuilder& builder) const;
  void forget_before(uint64_t time);

 private:
  struct Tenancy {
    uint64_t earliest = 0;
    uint64_t latest = 0;
    std::shared_ptr<Piece> piece;
  };
  struct Segment {
    uint64_t start = 0;
    std::vector<Tenancy> tenancies;  // by rising `earliest`
  };

  void split_at(uint64_t address);
  void move_in(Segment& segment, Tenancy tenancy) const;

  bool is_dated_;
  std::map<uint64_t, Segment> segments_;  // by end
  int64_t work_left_ = int64_t{1} << 22;
};

}  // namespace kvmprof::resolve
