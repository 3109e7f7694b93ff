#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/ksyms/find/kernel_finder.h"

#include "find/kernel_files.h"
#include "match/kernel_match.h"

namespace kvmprof::ksyms {

// Chooses for each VM among the kernels on offer. See docs/guest-symbols.md.
class GuestKernelFinder {
 public:
  GuestKernelFinder(const KernelFiles& files, symbols::SearchPaths paths, Diagnostics& diagnostics);

  void offer(GuestSymbolText text);
  PlacedKernel find(const GuestFacts& guest);
  bool weighs_samples(const GuestFacts& guest) const;
  bool in_offered_text(uint64_t address) const;
  UnusedGuestFiles unused_files() const;

 private:
  struct Offer : GuestCandidate {
    uint32_t predecessors = 0;
    bool met_its_vm = false;
    bool accounted_for = false;  // it served a VM, or a note says why it did not
    std::string first_refusal{};
  };

  struct KernelCandidate {
    Offer* offer;
    KernelMatch match;
  };

  std::vector<KernelCandidate> try_offers(const GuestFacts& guest, const KernelFacts& facts,
                                          bool silenced);
  void try_build_id(const GuestFacts& guest, const KernelFacts& facts,
                    std::vector<KernelCandidate>& candidates);
  const KernelCandidate* choose(const std::vector<KernelCandidate>& candidates,
                                const GuestFacts& guest) const;
  void note_refusals(const std::vector<KernelCandidate>& candidates, const KernelCandidate* chosen,
                     const GuestFacts& guest);
  Diagnostics& notes_on(const GuestFacts& guest) const {
    return guest.notes != nullptr ? *guest.notes : diagnostics_;
  }
  bool is_of_interest(const GuestFacts& guest) const;

  KernelFiles files_;
  symbols::SearchPaths paths_;
  Diagnostics& diagnostics_;
  std::vector<Offer> offers_;
  // What was found for a build id: its cached kallsyms, or with `true` its vmlinux.
  std::map<std::pair<BuildId, bool>, std::optional<Offer>> stored_;
  std::vector<std::string> silenced_;
};

}  // namespace kvmprof::ksyms
