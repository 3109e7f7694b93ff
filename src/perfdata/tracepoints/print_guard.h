#pragma once

#include <event-parse.h>

#include <bit>
#include <optional>
#include <string_view>
#include <vector>

#include "kvmprof/base/bytes.h"
#include "kvmprof/perfdata/tracepoints/tracepoints.h"

namespace kvmprof::perfdata {

// Nothing unless there is a field, and it has the size of an integer.
std::optional<TracepointField> integer_field(const tep_format_field* field, std::endian order);

// libtraceevent evaluates a tracepoint's "print fmt" as the kernel would: it trusts each offset,
// length, width and divisor. This finds out beforehand whether that is safe for a sample.
class PrintGuard {
 public:
  // What the guard lets through reads no further than this past the end of a sample.
  static constexpr size_t kReach = size_t{256} << 10;

  PrintGuard(tep_event& event, std::endian order);

  bool fields_fit(Bytes raw) const;
  bool can_evaluate(Bytes raw) const;

 private:
  struct Condition {
    const tep_print_arg* operand;
    uint64_t least;
    uint64_t most;
  };

  bool inspect_conversions(std::string_view format, const tep_print_arg* argument);
  bool inspect_list(const tep_print_arg* first, int depth);
  bool inspect(const tep_print_arg* expression, int depth);
  bool inspect_operation(const tep_print_arg_op& operation, int depth);
  bool require(const tep_print_arg* operand, uint64_t least, uint64_t most, int depth);

  // Nothing for what is more than plain arithmetic.
  std::optional<uint64_t> value_of(const tep_print_arg* expression, Bytes raw) const;
  std::optional<uint64_t> value_of(const tep_format_field* field, Bytes raw) const;

  tep_event& event_;
  std::endian order_;
  std::vector<Condition> conditions_;
  size_t terms_ = 0;
  bool sound_ = false;
};

}  // namespace kvmprof::perfdata
