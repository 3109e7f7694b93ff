// What the JSON of several commands has in common.
#pragma once

#include <array>
#include <string>

#include "kvmprof/analysis/exits/vcpu_activity.h"
#include "kvmprof/analysis/exits/vm_steal.h"
#include "kvmprof/analysis/table/sort_keys.h"
#include "kvmprof/output/json/json_writer.h"

namespace kvmprof::output {

// By VcpuPhase.
inline constexpr std::array<std::string_view, analysis::kVcpuPhases> kPhaseKeys = {
    "guest_ns", "exits_ns", "halted_ns", "steal_ns", "unknown_ns", "held_ns"};

std::string json_key_of(const analysis::Dimension& dimension);
// The member `sort_keys`.
void write_sort_keys(const analysis::SortKeys& keys, JsonWriter& json);
void write_key_value(const analysis::KeyValue& value, JsonWriter& json);

// Each writes members of an object.
void write_symbol(const analysis::SymbolValue& symbol, JsonWriter& json);
void write_taker(const analysis::StolenTime& stolen, JsonWriter& json);
void write_quota(const analysis::QuotaUse& quota, JsonWriter& json);

}  // namespace kvmprof::output
