#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "kvmprof/base/address.h"

namespace kvmprof::resolve {

class Dso;

struct Mapping {
  AddressRange range;
  uint64_t dso_offset = 0;  // where in the Dso the range starts
  const Dso* dso = nullptr;
  bool tentative = false;         // holds only for addresses at which the Dso has a symbol
  bool may_be_generated = false;  // by a process of the host

  uint64_t dso_offset_of(uint64_t address) const { return address - range.start + dso_offset; }
};

// What is mapped where. A copy costs nothing and never changes with the original, so a fork or a
// sample that waits for another thread simply keeps one. Changes take logarithmic time.
class AddressSpace {
 public:
  const Mapping* find(uint64_t address) const;
  bool has_any_in(AddressRange range) const;
  void for_each(const std::function<void(const Mapping&)>& visit) const;

  // Covers whatever lay in its range.
  void map(const Mapping& mapping);
  void unmap(AddressRange range);

  // True for a copy, as long as neither has changed.
  bool is_copy_of(const AddressSpace& other) const { return root_ == other.root_; }

  struct Node;

 private:
  std::shared_ptr<const Node> root_;
};

// What a recording tells of the code that a guest's process has made at run time.
struct GeneratedCode {
  AddressSpace names;
  AddressSpace instructions;
};

// All that a thread could see at one moment.
struct AddressSpaces {
  AddressSpace kernel;
  AddressSpace user;
  std::shared_ptr<const GeneratedCode> generated;  // counts only within a guest's Jit mappings
};

}  // namespace kvmprof::resolve
