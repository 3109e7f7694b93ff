#include "kvmprof/serve/serve_counters.h"

#include "wording/wording.h"

namespace kvmprof::cli {

void Wording::add_serve() {
  add(serve::kHistoryCutShort,
      "the samples of --history need more than their {:size}, so the oldest go early; raise "
      "--max-memory, or lower -F");
  add(serve::kWindowCutShort,
      "the records of --history need more than their {:size}, so /perf.data has fewer seconds than "
      "were asked for; raise --max-memory, or lower -F");
  add(serve::kAnswerThinned,
      "an answer would need more than {:size} to make, so it has a random part of the samples; "
      "ask for fewer seconds or one VM, or raise --max-memory");
  add(serve::kTooManySeries,
      "{} has more commands and containers than fit its {} series, so some are labelled [other]; "
      "--max-series sets the limit");
  add(serve::kAnswerFailed, "a request could not be answered: {}");
  add(serve::kServedTargetsEnded, "the processes to record have ended");
}

}  // namespace kvmprof::cli
