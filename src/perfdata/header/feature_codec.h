// The sections that follow the data in a file, and precede it in a pipe.
#pragma once

#include <vector>

#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::perfdata {

// perf 6.1 knows the features below this one, and ends their list in a pipe with it.
constexpr uint64_t kFeatureCount = 32;
// perf 7.3 adds the scheduler's domains, the ELF machine and the size of a cache line. No command
// needs them.
constexpr uint64_t kNewestFeatureCount = 35;

struct FeatureSection {
  Feature feature{};
  ByteBuffer bytes;
};

// The features that have something to say, in rising order.
std::vector<FeatureSection> encode_features(const Metadata& metadata);

// False for a damaged section. Events must be known before their descriptions and groups.
bool decode_feature(Feature feature, ByteReader section, Metadata& metadata);

// An entry of the build id table, which is also a record of its own in a pipe.
void encode_build_id(const BuildIdEntry& entry, RecordType type, ByteBuffer& out);
bool decode_build_id(const Record& record, Metadata& metadata);

// A feature inside the data stream, where it is there before the recording is finished.
void encode_inline_feature(const FeatureSection& section, ByteBuffer& out);
std::optional<FeatureSection> decode_inline_feature(ByteReader payload);

}  // namespace kvmprof::perfdata
