#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kvmprof/analysis/table/histogram.h"

#include "fake_samples.h"

namespace kvmprof {

// Tables of fake samples: add samples, change the settings, and build.
struct FakeTables : FakeSamples {
  using FakeSamples::FakeSamples;

  // The profile keeps every dimension, as it must for a zoom.
  const analysis::Table& build(std::string_view keys) {
    settings.keys = analysis::parse_sort_keys(keys, {});
    const auto all = analysis::dimensions::all();
    filter.emplace(filter_settings, store());
    profile.emplace(analysis::ProfileSettings{.keys = {all.begin(), all.end()}}, *filter,
                    metadata.events.size());
    run(*profile);
    tables = build_tables(*profile, settings, *filter, store());
    return tables.front();
  }

  // Ten samples: six by way of heavy, three by way of light, and one in main itself.
  void add_known_calls() {
    add({.stack = {"spin", "heavy", "main"}}, 6);
    add({.stack = {"spin", "light", "main"}}, 3);
    add({.stack = {"main"}});
  }

  analysis::FilterSettings filter_settings;
  analysis::HistogramSettings settings;
  std::optional<analysis::Filter> filter;
  std::optional<analysis::Profile> profile;
  std::vector<analysis::Table> tables;
};

}  // namespace kvmprof
