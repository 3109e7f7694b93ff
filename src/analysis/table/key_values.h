// The kinds of values that several dimensions have.
#pragma once

#include "kvmprof/analysis/table/histogram.h"

namespace kvmprof::analysis {

KeyValue value_of_name(Name name);
KeyValue value_unless_zero(uint64_t number);

// For an id that is a 32-bit number, and negative when unknown.
KeyValue value_as_number(const Cell& cell);
KeyValue value_as_nonzero_id(const Cell& cell);
KeyValue value_as_flag(const Cell& cell);
KeyValue value_as_thread(const Cell& cell);
KeyValue value_as_symbol(const Cell& cell);
KeyValue value_as_source_line(const Cell& cell);
// For the words that perf has for a sample's bits.
KeyValue value_as_words(const Cell& cell);
// For what describe_address() gives: a name with its offset, or an address.
KeyValue value_as_place(const Cell& cell);

// As print_stable(): without what holds for one run only.
KeyValue stable_value(const Cell& cell);

}  // namespace kvmprof::analysis
