#include "kvmprof/ksyms/find/kernel_finder.h"

#include <algorithm>
#include <tuple>

#include "kvmprof/base/error.h"
#include "kvmprof/base/lazy.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/ksyms/ksyms_counters.h"

#include "find/guest_kernels.h"
#include "find/kernel_code.h"
#include "find/kernel_files.h"
#include "find/kernel_store.h"
#include "find/module_files.h"
#include "match/kernel_match.h"

namespace kvmprof::ksyms {

namespace {

bool may_be_running(const KernelFacts& facts) {
  if (!facts.build_id.empty()) return facts.build_id == kernel_build_id();
  return facts.release == read_line("/proc/sys/kernel/osrelease");
}

std::optional<KernelSymbols> read_running_kernel() {
  try {
    KernelSymbols running = parse_kallsyms(read_file("/proc/kallsyms"), "/proc/kallsyms");
    for (ModuleSymbols& module : running.modules) module.build_id = module_build_id(module.name);
    return running;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<PlacedKernel> place_if_fitting(const std::optional<KernelSymbols>& symbols,
                                             const KernelFacts& facts) {
  if (!symbols) return std::nullopt;
  const KernelMatch match = match_kernel(*symbols, facts, {});
  // Without a build id, only the address tells this kernel from another of the same release.
  if (!match.fits() || (facts.build_id.empty() && match.shift != 0)) return std::nullopt;
  return place_kernel(*symbols, match.shift, facts);
}

// A copy from the recorded boot may still be older than a module.
bool is_complete(const PlacedKernel& kernel) {
  return kernel.symbols.shift == 0 &&
         std::ranges::all_of(kernel.modules, [](const KernelModule& module) {
           return module.symbols.table != nullptr && module.symbols.shift == 0;
         });
}

// What this machine has for a kernel. Reading it counts no problems, so it may be done in vain.
struct LocalKallsyms {
  LocalKallsyms(const KernelFacts& facts, const symbols::SearchPaths& paths)
      : cached([facts, paths] { return without_text(find_cached_kallsyms(facts, paths)); }) {}

  static std::optional<KernelSymbols> without_text(std::optional<KernelSymbols> symbols) {
    if (symbols) symbols->source = nullptr;
    return symbols;
  }

  Lazy<std::optional<KernelSymbols>> cached;
  Lazy<std::optional<KernelSymbols>> running{[] { return without_text(read_running_kernel()); }};
};

// Finds the symbols of the kernel that made a recording.
class HostKernelFinder {
 public:
  HostKernelFinder(const KernelFiles& files, symbols::SearchPaths paths, Diagnostics& diagnostics)
      : paths_(std::move(paths)),
        recording_folder_(files.recording_folder),
        seeks_vmlinux_(files.seeks_host_vmlinux),
        diagnostics_(diagnostics) {
    for (const std::string& path : {files.kallsyms, files.vmlinux}) {
      if (path.empty()) continue;
      if (std::optional<KernelSymbols> symbols = read_kernel_file(path)) {
        given_.push_back(std::move(*symbols));
      } else {
        silenced_ = true;
      }
    }
  }

  void offer(const BuildId& build_id, std::string kallsyms) {
    carried_build_ = build_id;
    carried_kallsyms_ = std::move(kallsyms);
  }

  std::function<void()> expect(const KernelFacts& facts) {
    if (!given_.empty() || silenced_ || !carried_kallsyms_.empty() || facts.reference_address == 0)
      return [] {};
    expected_build_ = facts.build_id;
    expected_ = std::make_shared<LocalKallsyms>(facts, paths_);
    return [local = expected_, facts] {
      if (!local->cached.get() && may_be_running(facts)) local->running.get();
    };
  }

  PlacedKernel find(const KernelFacts& facts) const {
    std::optional<PlacedKernel> given = find_given(facts);
    if (!given && silenced_) return place_without_symbols(facts);
    PlacedKernel kernel = given ? std::move(*given) : find_installed(facts);
    std::vector<std::string> roots;
    if (!paths_.symfs.empty()) roots.push_back(paths_.symfs);
    kernel.names_of = ModuleFiles{paths_, std::move(roots), facts.release, diagnostics_};
    return kernel;
  }

 private:
  std::optional<PlacedKernel> find_given(const KernelFacts& facts) const {
    for (const KernelSymbols& symbols : given_) {
      const KernelMatch match = match_kernel(symbols, facts, {});
      if (!match.fits()) {
        diagnostics_.count(kRefusedForHost, symbols.origin, match.refusal);
        continue;
      }
      if (!match.confirmed && (!match.supported || match.shift != 0))
        diagnostics_.count(kUnconfirmedForHost, symbols.origin);
      return place_kernel(symbols, match.shift, facts);
    }
    return std::nullopt;
  }

  // `perf record --kcore` makes its copy as the recording ends.
  std::optional<PlacedKernel> find_in_recording(const KernelFacts& facts) const {
    if (recording_folder_.empty()) return std::nullopt;
    const auto symbols = read_kcore_folder(recording_folder_ + "/kcore_dir");
    if (!symbols) return std::nullopt;
    const KernelMatch match = match_kernel(*symbols, facts, {});
    if (match.fits() && match.shift == 0) return place_kernel(*symbols, 0, facts);
    diagnostics_.count(kRefusedForHost, symbols->origin,
                       match.fits() ? "it is of another kernel or boot" : match.refusal);
    return std::nullopt;
  }

  std::optional<PlacedKernel> find_carried(const KernelFacts& facts) const {
    if (carried_kallsyms_.empty()) return std::nullopt;
    try {
      std::optional symbols = parse_kallsyms(carried_kallsyms_, "the recording's kallsyms");
      symbols->build_id = carried_build_;
      return place_if_fitting(symbols, facts);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  PlacedKernel find_installed(const KernelFacts& facts) const {
    if (auto kernel = find_in_recording(facts)) return *kernel;
    if (facts.reference_address == 0) {
      diagnostics_.count(kHostAddressUnknown);
      return place_without_symbols(facts);
    }
    if (auto kernel = find_carried(facts)) return *kernel;

    const bool was_expected = expected_ && expected_build_ == facts.build_id;
    const auto local = was_expected ? expected_ : std::make_shared<LocalKallsyms>(facts, paths_);
    // The cache goes first because the kernel takes a long time to print /proc/kallsyms.
    const auto cached = place_if_fitting(local->cached.get(), facts);
    if (cached && is_complete(*cached)) return *cached;

    bool hidden = false;
    if (may_be_running(facts)) {
      const std::optional<KernelSymbols>& running = local->running.get();
      hidden = !running;
      const auto kernel = place_if_fitting(running, facts);
      if (kernel && (!cached || kernel->symbols.shift == 0 || cached->symbols.shift != 0))
        return *kernel;
    }
    if (cached) return *cached;
    if (seeks_vmlinux_) {
      if (auto kernel = place_if_fitting(find_vmlinux(facts.build_id, paths_), facts))
        return *kernel;
    }

    diagnostics_.count(hidden ? kHostKallsymsHidden : kHostKernelNotFound);
    return place_without_symbols(facts);
  }

  symbols::SearchPaths paths_;
  std::string recording_folder_;
  bool seeks_vmlinux_;
  Diagnostics& diagnostics_;
  std::vector<KernelSymbols> given_;
  BuildId carried_build_;
  std::string carried_kallsyms_;
  bool silenced_ = false;  // by /dev/null as a file
  BuildId expected_build_;
  std::shared_ptr<LocalKallsyms> expected_;
};

}  // namespace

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

void KernelFinder::offer_for_host(const BuildId& build_id, std::string kallsyms) {
  implementation_->host.offer(build_id, std::move(kallsyms));
}

std::function<void()> KernelFinder::expect_host(const KernelFacts& facts) {
  return implementation_->host.expect(facts);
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

bool KernelFinder::weighs_samples(const GuestFacts& facts) const {
  return implementation_->guests.weighs_samples(facts);
}

bool KernelFinder::in_offered_text(uint64_t address) const {
  return implementation_->guests.in_offered_text(address);
}

UnusedGuestFiles KernelFinder::unused_files() const {
  return implementation_->guests.unused_files();
}

void note_unused(const UnusedGuestFiles& files, Diagnostics& diagnostics) {
  for (const auto& [vm, path, why, is_root] : files) {
    if (is_root) fail("--guestroot: {}", why);
    diagnostics.count(kUnusedGuestFile, path, vm, why);
  }
}

UnusedGuestFiles unused_by_all(const std::vector<UnusedGuestFiles>& recordings) {
  const auto argument = [](const UnusedGuestFile& file) { return std::tie(file.vm, file.path); };
  UnusedGuestFiles files = recordings.front();
  for (const UnusedGuestFiles& unused : recordings) {
    std::erase_if(files, [&](const UnusedGuestFile& file) {
      return std::ranges::count(unused, argument(file), argument) == 0;
    });
  }
  std::ranges::stable_sort(files, {}, argument);
  return files;
}

}  // namespace kvmprof::ksyms
