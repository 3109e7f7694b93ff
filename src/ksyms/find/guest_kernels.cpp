#include "find/guest_kernels.h"

#include <algorithm>
#include <tuple>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/base/vm_name.h"
#include "kvmprof/ksyms/ksyms_counters.h"

#include "find/kernel_store.h"
#include "find/module_files.h"

namespace kvmprof::ksyms {
namespace {

constexpr size_t kMaxRefusalsPerVm = 3;
// Each offer is tried for every VM that it may serve, so their number needs a bound.
constexpr size_t kMaxOffers = 4096;
constexpr ptrdiff_t kMaxOffersPerSelector = 64;

bool applies_to(const std::string& selector, const GuestFacts& guest, uint32_t predecessors = 0) {
  return selector.empty() || guest.is_called(selector, predecessors);
}

std::string label_of(const GuestFacts& guest) {
  if (guest.name.empty()) return fmt::format("guest {}", guest.pid);
  return fmt::format("guest {} (pid {})", printable(guest.name), guest.pid);
}

struct TrustedFacts {
  KernelFacts kernel;
  bool own = false;
};

// A recorder copies its facts from whatever file it was given, so they too must suit the samples.
TrustedFacts trusted_facts(const GuestFacts& guest, bool heed_default_guest) {
  const KernelFacts& own = guest.own;
  if (!own.text.empty()) {
    if (weigh_samples(guest.sampled, own.text, guest.host_text).contradicts) return {};
    return {own, true};
  }
  const KernelFacts& shared = guest.default_guest;
  const bool other_build =
      !own.build_id.empty() && !shared.build_id.empty() && own.build_id != shared.build_id;
  if (!heed_default_guest || other_build ||
      !weigh_samples(guest.sampled, shared.text, guest.host_text).confirms()) {
    return {own, !own.modules.empty()};
  }
  TrustedFacts facts{shared, false};
  if (!own.build_id.empty()) facts.kernel.build_id = own.build_id;
  return facts;
}

// Lower is better. What the user bound to this VM goes first, then what has the best evidence.
auto rank_of(const GuestCandidate& candidate, const KernelMatch& match) {
  return std::tuple(candidate.source != GuestSource::BoundFile, !match.confirmed, match.shift != 0,
                    candidate.vm.empty(), candidate.source);
}

}  // namespace

GuestKernelFinder::GuestKernelFinder(const KernelFiles& files, symbols::SearchPaths paths,
                                     Diagnostics& diagnostics)
    : files_(files), paths_(std::move(paths)), diagnostics_(diagnostics) {
  GuestFiles given = read_guest_files(files, diagnostics);
  for (GuestCandidate& candidate : given.candidates) offers_.push_back({std::move(candidate)});
  silenced_ = std::move(given.silenced);
}

void GuestKernelFinder::offer(GuestSymbolText text) {
  if (offers_.size() >= kMaxOffers ||
      std::ranges::count(offers_, text.vm, &Offer::vm) >= kMaxOffersPerSelector) {
    diagnostics_.count(kTooManyGuestKernels);
    return;
  }
  try {
    KernelSymbols symbols = parse_kallsyms(
        std::move(text.kallsyms), fmt::format("the recorded copy of {}", printable(text.origin)));
    symbols.build_id = text.build_id;
    symbols.add_module_list(parse_modules(text.modules));
    offers_.push_back(
        {{GuestSource::Recording, std::move(text.vm), std::move(symbols)}, text.predecessors});
  } catch (const Error& error) {
    diagnostics_.count(kUnreadableGuestKernel, error.what());
  }
}

PlacedKernel GuestKernelFinder::find(const GuestFacts& guest) {
  // Of several unbound files the recorder describes the first, which says nothing against the rest.
  const auto recorded_for_all = std::ranges::count_if(offers_, [](const Offer& offer) {
    return offer.source == GuestSource::Recording && offer.vm.empty();
  });
  const TrustedFacts trusted = trusted_facts(guest, recorded_for_all < 2);
  const KernelFacts& facts = trusted.kernel;
  const bool silenced = std::ranges::any_of(
      silenced_, [&](const std::string& selector) { return applies_to(selector, guest); });

  std::vector<KernelCandidate> candidates = try_offers(guest, facts, silenced);
  if (!silenced && !guest.is_found_later) try_build_id(guest, facts, candidates);
  const KernelCandidate* const chosen = choose(candidates, guest);
  note_refusals(candidates, chosen, guest);

  PlacedKernel kernel = chosen != nullptr
                            ? place_kernel(chosen->offer->symbols, chosen->match.shift, facts)
                            : place_without_symbols(facts);
  if (!silenced) kernel.names_of = ModuleFiles{paths_, files_.roots_of(guest), {}, diagnostics_};
  kernel.bound_to_vm = trusted.own || (chosen != nullptr && !chosen->offer->vm.empty());
  if (chosen != nullptr && !chosen->match.confirmed && is_of_interest(guest)) {
    notes_on(guest).count(chosen->match.shift == 0 ? kUnconfirmed : kUnconfirmedAndShifted,
                          chosen->offer->symbols.origin, label_of(guest));
  }
  return kernel;
}

std::vector<GuestKernelFinder::KernelCandidate> GuestKernelFinder::try_offers(
    const GuestFacts& guest, const KernelFacts& facts, bool silenced) {
  std::vector<KernelCandidate> candidates;
  for (Offer& offer : offers_) {
    if (!applies_to(offer.vm, guest, offer.predecessors)) continue;
    offer.met_its_vm = true;
    if (silenced && offer.source != GuestSource::BoundFile) continue;
    KernelMatch match = match_kernel(offer.symbols, facts, guest.sampled, guest.host_text);
    if (match.fits() && !match.supported && offer.vm.empty()) {
      // Nothing speaks against the file, but nothing says that it is this VM's either.
      if (offer.first_refusal.empty()) {
        offer.first_refusal = fmt::format("{} has no sample in its text", label_of(guest));
      }
      continue;
    }
    candidates.push_back({&offer, std::move(match)});
  }
  return candidates;
}

void GuestKernelFinder::try_build_id(const GuestFacts& guest, const KernelFacts& facts,
                                     std::vector<KernelCandidate>& candidates) {
  const auto is_settled = [&] {
    return std::ranges::any_of(candidates, [](const KernelCandidate& candidate) {
      return candidate.match.fits() && (candidate.match.confirmed || candidate.match.shift == 0);
    });
  };
  for (const bool vmlinux : {false, true}) {
    if (facts.build_id.empty() || is_settled()) return;
    // Many VMs run one kernel, and share its table.
    const auto [stored, added] = stored_.try_emplace({facts.build_id, vmlinux});
    if (added) {
      auto symbols =
          vmlinux ? find_vmlinux(facts.build_id, paths_) : find_cached_kallsyms(facts, paths_);
      if (symbols) stored->second = Offer{{GuestSource::Installed, {}, std::move(*symbols)}};
    }
    std::optional<Offer>& offer = stored->second;
    if (!offer) continue;
    KernelMatch match = match_kernel(offer->symbols, facts, guest.sampled, guest.host_text);
    if (!match.fits() || match.supported) candidates.push_back({&*offer, std::move(match)});
  }
}

const GuestKernelFinder::KernelCandidate* GuestKernelFinder::choose(
    const std::vector<KernelCandidate>& candidates, const GuestFacts& guest) const {
  const auto rank = [](const KernelCandidate& candidate) {
    return rank_of(*candidate.offer, candidate.match);
  };
  const KernelCandidate* best = nullptr;
  for (const KernelCandidate& candidate : candidates) {
    if (candidate.match.fits() && (best == nullptr || rank(candidate) < rank(*best)))
      best = &candidate;
  }
  if (best == nullptr) return nullptr;
  for (const KernelCandidate& rival : candidates) {
    if (&rival == best || !rival.match.fits() || rank(rival) != rank(*best) ||
        rival.offer->symbols.is_same_kernel(best->offer->symbols)) {
      continue;
    }
    if (!is_of_interest(guest)) return nullptr;
    notes_on(guest).count(kEqualRivals, best->offer->symbols.origin, rival.offer->symbols.origin,
                          label_of(guest));
    best->offer->accounted_for = rival.offer->accounted_for = true;
    return nullptr;
  }
  return best;
}

// Once a VM has its symbols, it is no news that the files of other VMs do not fit it.
void GuestKernelFinder::note_refusals(const std::vector<KernelCandidate>& candidates,
                                      const KernelCandidate* chosen, const GuestFacts& guest) {
  const std::string vm = label_of(guest);
  size_t told = 0;
  for (const KernelCandidate& candidate : candidates) {
    Offer& offer = *candidate.offer;
    if (chosen != nullptr &&
        (&candidate == chosen || offer.symbols.is_same_kernel(chosen->offer->symbols))) {
      offer.accounted_for = true;
      continue;
    }
    const bool is_news = is_of_interest(guest) &&
                         (chosen == nullptr ||
                          (offer.source < GuestSource::UnboundFile && !files_.offered_to_several));
    if (!candidate.match.fits() && is_news && told++ < kMaxRefusalsPerVm) {
      notes_on(guest).count(chosen == nullptr ? kNothingFitsGuest : kRefusedForGuest,
                            offer.symbols.origin, vm, candidate.match.refusal);
      offer.accounted_for = true;
    } else if (offer.first_refusal.empty()) {
      offer.first_refusal = candidate.match.fits()
                                ? fmt::format("other symbols fit {} better", vm)
                                : fmt::format("for {}, {}", vm, candidate.match.refusal);
    }
  }
}

bool GuestKernelFinder::weighs_samples(const GuestFacts& guest) const {
  return !offers_.empty() || !guest.own.text.empty() || !guest.default_guest.text.empty() ||
         (!guest.own.build_id.empty() && !guest.is_found_later);
}

bool GuestKernelFinder::in_offered_text(uint64_t address) const {
  return std::ranges::any_of(
      offers_, [&](const Offer& offer) { return offer.symbols.text.contains(address); });
}

UnusedGuestFiles GuestKernelFinder::unused_files() const {
  UnusedGuestFiles unused;
  for (const Offer& offer : offers_) {
    if (offer.source == GuestSource::BoundFile && !offer.met_its_vm) {
      unused.push_back({offer.vm, offer.symbols.origin,
                        fmt::format("no VM called {} has kernel samples; name one by its name, its "
                                    "uuid or the pid of its VMM",
                                    printable(offer.vm))});
    } else if (offer.source <= GuestSource::UnboundFile && !offer.accounted_for &&
               !offer.first_refusal.empty()) {
      unused.push_back({offer.vm, offer.symbols.origin, offer.first_refusal});
    }
  }
  return unused;
}

bool GuestKernelFinder::is_of_interest(const GuestFacts& guest) const {
  return files_.vms_of_interest.empty() ||
         std::ranges::any_of(files_.vms_of_interest,
                             [&](const VmSelector& vm) { return vm.selects(guest); });
}

}  // namespace kvmprof::ksyms
