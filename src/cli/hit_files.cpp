#include "hit_files.h"

#include <set>

namespace kvmprof::cli {
namespace {

class IgnoreSamples : public resolve::SampleSink {
 public:
  void on_sample(const resolve::ResolvedSample& /*sample*/) override {}
};

}  // namespace

void read_through(resolve::Session& session) {
  IgnoreSamples sink;
  session.run(sink);
}

std::vector<const resolve::Dso*> find_hit_files(resolve::Session& session) {
  read_through(session);
  std::vector<const resolve::Dso*> files;
  std::set<const resolve::Dso*> seen;
  const auto& frames = session.stacks().frames;
  for (size_t index = 0; index < frames.size(); ++index) {
    const resolve::Dso* const dso = frames[static_cast<resolve::FrameId>(index)].dso;
    if (dso && seen.insert(dso).second) files.push_back(dso);
  }
  return files;
}

}  // namespace kvmprof::cli
