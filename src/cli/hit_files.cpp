#include "hit_files.h"

#include <set>

namespace kvmprof {
namespace {

class IgnoreSamples : public SampleSink {
 public:
  void on_sample(const ResolvedSample& /*sample*/) override {}
};

}  // namespace

void read_through(Session& session) {
  IgnoreSamples sink;
  session.run(sink);
}

std::vector<const Dso*> find_hit_files(Session& session) {
  read_through(session);
  std::vector<const Dso*> files;
  std::set<const Dso*> seen;
  const auto& frames = session.stacks().frames;
  for (size_t index = 0; index < frames.size(); ++index) {
    const Dso* const dso = frames[static_cast<FrameId>(index)].dso;
    if (dso && seen.insert(dso).second) files.push_back(dso);
  }
  return files;
}

}  // namespace kvmprof
