#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/workers.h"
#include "kvmprof/resolve/stacks.h"

namespace kvmprof {

enum class FunctionId : uint32_t {};

// Code with no name is a function for each address, as in perf.
struct Function {
  Name dso = nullptr;       // its short name; none outside all maps
  std::string_view symbol;  // mangled; empty when unknown
  uint64_t start = 0;       // when unknown, the address that `report` shows for it
  CpuMode mode = CpuMode::Unknown;

  bool operator==(const Function&) const = default;
  uint64_t hash() const { return hash_of(dso, start); }
};

// Where in a function a frame is.
struct Site {
  FunctionId function{};
  uint64_t offset = 0;
};

// Names frames, each once. For one thread.
class Symbolizer {
 public:
  Symbolizer(const Stacks& stacks, Workers& workers) : stacks_(stacks), workers_(workers) {}

  // Reads the symbols that all frames so far will need, on all cores.
  void load_symbols();

  Site site(FrameId frame);
  const Function& function(FunctionId id) const { return functions_[id]; }
  // Demangled and printable; empty when unknown. Lasts as long as the symbolizer.
  std::string_view name(FunctionId id);

 private:
  Site resolve(const Frame& frame);

  const Stacks& stacks_;
  Workers& workers_;
  Interner<Function, FunctionId> functions_;
  std::vector<std::optional<Site>> sites_;  // by frame
  std::deque<std::string> names_;           // by function; empty until asked for
};

}  // namespace kvmprof
