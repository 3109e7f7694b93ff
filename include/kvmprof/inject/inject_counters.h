#pragma once

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::inject {

// The first fact of each counter is a path.
inline constexpr Counter<std::string> kDumpNotInjected{"dump_not_injected"};
inline constexpr Counter<std::string, uint64_t> kCodeOfUnknownTime{"code_of_unknown_time"};
inline constexpr Counter<std::string, std::string> kImagesElsewhere{"images_elsewhere"};
inline constexpr Counter<std::string> kNoBuildIdToInject{"no_build_id_to_inject"};
inline constexpr Counter<std::string, std::string> kInjectedButNotCached{"injected_but_not_cached"};
inline constexpr Counter<std::string> kBuildIdsOfAnotherMachine{"build_ids_of_another_machine"};

}  // namespace kvmprof::inject
