#include "kvmprof/ksyms/find/kernel_finder.h"

#include "find/guest_kernels.h"
#include "find/host_kernel_search.h"
#include "find/kernel_code.h"

namespace kvmprof::ksyms {

struct KernelFinder::Implementation {
  HostKernelFinder host;
  GuestKernelFinder guests;
  KernelCodeFinder code;
};

KernelFinder::KernelFinder(const KernelFiles& files, const symbols::SearchPaths& paths,
                           Diagnostics& diagnostics) {
  const KernelFiles naming = without_stripped_vmlinuxes(files, diagnostics);
  implementation_ = std::make_unique<Implementation>(
      Implementation{{naming, paths, diagnostics}, {naming, paths, diagnostics}, {files, paths}});
}

KernelFinder::~KernelFinder() = default;

void KernelFinder::offer(GuestSymbolText symbols) {
  implementation_->guests.offer(std::move(symbols));
}

PlacedKernel KernelFinder::find_host(const KernelFacts& facts) {
  return implementation_->host.find(facts);
}

PlacedKernel KernelFinder::find_guest(const GuestFacts& facts) {
  return implementation_->guests.find(facts);
}

KernelCode KernelFinder::find_code(const KernelCodeQuery& query) {
  return implementation_->code.find(query);
}

bool KernelFinder::in_offered_text(uint64_t address) const {
  return implementation_->guests.in_offered_text(address);
}

void KernelFinder::note_unused_files() { implementation_->guests.note_unused_files(); }

}  // namespace kvmprof::ksyms
