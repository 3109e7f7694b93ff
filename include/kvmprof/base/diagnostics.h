// What was lost, skipped or assumed while a command goes on. A module declares named counters and
// counts facts; the sentences, with their remedies, are in src/cli/wording.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kvmprof/base/bytes.h"

namespace kvmprof::inline base {

using Fact = std::variant<uint64_t, double, std::string>;

// One kind of problem. `Facts` are what its sentence needs, each one of Fact's types.
template <typename... Facts>
struct Counter {
  std::string_view name;
};

// Progress or a summary rather than a problem, and so never dropped as a repeat.
template <typename... Facts>
struct StatusLine : Counter<Facts...> {};

struct Diagnostic {
  std::string counter;
  std::vector<Fact> facts;
  std::string subject;  // such as "VM web1", when the counter's sentence does not name it
  bool is_status = false;

  // For the way from a child process to its parent.
  std::string pack() const;
  static Diagnostic unpack(Bytes packed);
};

inline constexpr Counter<std::string> kRepeatsLeftOut{"repeats_left_out"};

// Counts problems, and hands each distinct one to a sink. Any thread may count; the sink is called
// under a lock. A damaged file can have something wrong with each of a million names, so a counter
// that has told kMaxTold problems is muted for a while. No counter mutes another.
class Diagnostics {
 public:
  using Sink = std::function<void(const Diagnostic&)>;
  using Clock = std::chrono::steady_clock;
  static constexpr size_t kMaxTold = 200;

  explicit Diagnostics(
      Sink sink = [](const Diagnostic&) {}, Clock::duration muting = std::chrono::minutes(10))
      : sink_(std::move(sink)), muting_(muting) {}
  // Passes everything on to `parent`, as being about `subject`.
  Diagnostics(Diagnostics& parent, std::string subject);

  template <typename... Facts>
  void count(const Counter<Facts...>& counter, const auto&... facts) {
    take({std::string(counter.name), {Fact(static_cast<Facts>(facts))...}});
  }
  template <typename... Facts>
  void status(const StatusLine<Facts...>& line, const auto&... facts) {
    take({std::string(line.name), {Fact(static_cast<Facts>(facts))...}, "", true});
  }
  void take(const Diagnostic& diagnostic);

  // How often a counter was counted, told or not.
  uint64_t times(std::string_view counter) const;

 private:
  struct History {
    uint64_t times = 0;
    std::set<std::string> told;
    Clock::time_point muted_until;
  };

  mutable std::mutex mutex_;
  Sink sink_;
  Clock::duration muting_;
  std::map<std::string, History, std::less<>> histories_;
};

}  // namespace kvmprof::inline base
