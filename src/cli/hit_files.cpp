#include "hit_files.h"

#include <set>

namespace kvmprof::cli {

void read_through(resolve::SampleStream& stream) {
  resolve::SampleSink sink;
  stream.run(sink);
}

std::vector<const resolve::Dso*> find_hit_files(resolve::SampleStream& stream) {
  read_through(stream);
  std::vector<const resolve::Dso*> files;
  std::set<const resolve::Dso*> seen;
  const auto& frames = stream.store().stacks().frames;
  for (size_t index = 0; index < frames.size(); ++index) {
    const resolve::Dso* const dso = frames[static_cast<resolve::FrameId>(index)].dso;
    if (dso && seen.insert(dso).second) files.push_back(dso);
  }
  return files;
}

}  // namespace kvmprof::cli
