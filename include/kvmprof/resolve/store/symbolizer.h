#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/base/os/workers.h"
#include "kvmprof/resolve/store/stacks.h"
#include "kvmprof/symbols/find/binary.h"

namespace kvmprof::resolve {

enum class FunctionId : uint32_t {};

// Code with no name is a function for each address, as in perf, unless it is grouped.
struct Function {
  Name dso = nullptr;       // its short name; none outside all maps
  std::string_view symbol;  // mangled; empty when unknown
  uint64_t start = 0;       // when unknown, the address that `report` shows for it
  perfdata::CpuMode mode = perfdata::CpuMode::Unknown;
  bool inlined = false;  // then `start` is that of the function which it became part of
  bool grouped = false;  // it has no symbol, but known bounds, and goes by its file and its start
  uint32_t build = 0;    // in a MergedStore, keeps the unnamed addresses of two builds apart

  bool has_label() const { return grouped || !symbol.empty(); }
  bool operator==(const Function&) const = default;
  uint64_t hash() const { return hash_of(dso, start, symbol.size()); }
};

// Where in a function a frame is.
struct Site {
  FunctionId function{};
  uint64_t offset = 0;
};

struct NamingSettings {
  enum class Inlining : uint8_t { None, InUnwoundFrames, InAllFrames };

  Inlining inlining = Inlining::InUnwoundFrames;
  bool demangle = true;
  std::optional<bool> demangle_kernel;  // otherwise as `demangle`
  bool full_source_paths = false;
  bool group_unnamed = false;
};

// One of the functions that a frame is in, and the line there.
struct InlineFrame {
  FunctionId function{};
  Name file = nullptr;  // printable; none when unknown or not asked for
  uint32_t line = 0;
};

enum class Lines : uint8_t { Skip, Read };

// Names frames, each once. For one thread.
class Symbolizer {
 public:
  Symbolizer(const Stacks& stacks, const NamingSettings& settings, Workers& workers)
      : stacks_(stacks), settings_(settings), workers_(workers) {}

  // Reads on all cores what site() will need for `frames`, and what levels() will for `expanded`.
  void load_symbols(std::span<const FrameId> frames, std::span<const FrameId> expanded = {});
  // Asks memory for what is known of frames or a function that are about to be named.
  void prefetch(std::span<const FrameId> frames) const;
  void prefetch(FunctionId id) const {
    if (index_of(id) < functions_.size()) prefetch_line(&functions_[id]);
    names_.prefetch(index_of(id));
  }

  Site site(FrameId frame);
  // The inlined functions, innermost first, and then that of the site. Callers keep the result.
  std::vector<InlineFrame> levels(FrameId frame, Lines lines);
  // The site's function, with the line of the innermost code.
  InlineFrame own_level(FrameId frame, Lines lines);

  const Function& function(FunctionId id) const { return functions_[id]; }
  // Demangled and printable; empty when it has no label. Lasts as long as the symbolizer.
  std::string_view name(FunctionId id) {
    const std::string_view known = names_.reach(index_of(id));
    return known.data() != nullptr ? known : make_name(id);
  }
  // For a symbol or a line that no frame has, in the same form as a frame's.
  std::string shown_name(std::string_view symbol, bool in_kernel) const;
  InlineFrame level(FunctionId function, symbols::SourceLine source);

  // For frames that were named elsewhere. The texts must outlast the symbolizer.
  FunctionId add_function(const Function& function) { return functions_.intern(function); }
  void give_names(FrameId frame, uint64_t offset, std::span<const InlineFrame> levels);

 private:
  // Half the size of a Site. A site whose offset does not fit is resolved anew each time.
  struct KnownSite {
    static constexpr uint32_t kUnknown = UINT32_MAX;

    FunctionId function{};
    uint32_t offset = kUnknown;
  };

  bool expands(const Frame& frame) const;
  std::string_view make_name(FunctionId id);
  Site resolve(const Frame& frame);
  Site resolve_unnamed(const Frame& frame);
  std::span<const InlineFrame> given_levels(FrameId frame) const;

  const Stacks& stacks_;
  NamingSettings settings_;
  Workers& workers_;
  NamePool files_;
  Interner<Function, FunctionId> functions_;
  GrowingArray<KnownSite> sites_;         // by frame
  GrowingArray<std::string_view> names_;  // by function; null until asked for
  std::deque<std::string> name_storage_;
  std::vector<Range<uint32_t>> given_ranges_;  // by frame, in given_levels_
  std::vector<InlineFrame> given_levels_;
};

}  // namespace kvmprof::resolve
