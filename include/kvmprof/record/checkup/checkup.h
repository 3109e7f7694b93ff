// What this machine and user can record, found by trying. The checks leave everything as it was,
// read no guest memory and stop no vCPU.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kvmprof/kvm/discover/vm.h"

namespace kvmprof::record {

struct Capability {
  enum class Answer : uint8_t {
    Yes,
    No,
    Unavailable,  // to any user of this machine
  };

  std::string name;
  Answer answer = Answer::Yes;
  std::string detail;
  std::vector<std::string> commands;  // that grant it
};

// In such an order that no command undoes an earlier one.
std::vector<Capability> check_capabilities();
// The one that says whether this VM can be recorded with names and stacks.
std::string capability_name(const kvm::Vm& vm);

}  // namespace kvmprof::record
