// Decides which symbols belong to a kernel that ran, host or guest: the right ones, or none.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/address.h"
#include "kvmprof/base/build_id.h"
#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/vm_name.h"
#include "kvmprof/ksyms/parse/kernel_facts.h"
#include "kvmprof/symbols/elf/symbol_table.h"
#include "kvmprof/symbols/find/search_paths.h"

namespace kvmprof::ksyms {

struct GuestFacts {
  int32_t pid = 0;
  uint32_t predecessors = 0;  // VMs that had the pid before this one
  std::string name;
  std::string uuid;
  KernelFacts own;
  // A probe found the kernel of that build id only later. The cache may have the build's symbols,
  // but from any guest, and nothing says yet where this one's kernel lies.
  bool is_found_later = false;
  // perf describes one "default guest" and lets it stand for all. It holds for those that it fits.
  KernelFacts default_guest;
  // Sampled addresses, whatever their mode flag says. User addresses may be among them.
  std::vector<uint64_t> sampled;
  AddressRange host_text;        // some hosts flag their own work as a guest's; empty when unknown
  Diagnostics* notes = nullptr;  // for those on this guest, in place of the finder's own

  // A pid stands for one VM only: that which has `pid_predecessors`, and so by default the first.
  bool is_called(std::string_view selector, uint32_t pid_predecessors = 0) const {
    if (selector == std::to_string(pid) && predecessors != pid_predecessors) return false;
    return names_vm(selector, pid, name, uuid);
  }
};

// Where a kernel's parts lay when it ran, and their names as far as they are known.
struct PlacedKernel {
  AddressRange text;    // empty when unknown
  AddressRange extent;  // all that `symbols` can name, init text too
  symbols::PlacedSymbols symbols;
  std::vector<KernelModule> modules;
  bool bound_to_vm = false;  // known for this very VM, rather than offered to all
  BuildId build_id;
  // The best names for one of `modules`. It may look for the module's file; any thread may ask.
  std::function<symbols::PlacedSymbols(const KernelModule&)> names_of = &KernelModule::symbols;
};

// A kernel or module whose instructions are wanted.
struct KernelCodeQuery {
  std::optional<GuestFacts> guest;  // none for the host; only what names the VM matters
  std::string module;               // its path or name; empty for the kernel
  BuildId build_id;
  uint64_t start = 0;  // of its text when it ran
  symbols::PlacedSymbols names;
};

struct KernelCode {
  std::shared_ptr<const symbols::Binary> binary;  // it has a program()
  uint64_t shift = 0;    // from the file's addresses to those of the recording
  std::string why_none;  // the cause and the remedy
};

// A file or folder that the user gave for a guest.
struct GuestPath {
  std::string vm;  // as names_vm() takes it; empty when offered to all
  std::string path;
};

// What the user gave for the kernels, and for the guests' programs.
struct KernelFiles {
  // The roots that were given as VM=DIR. Fails for any --guestroot that is no folder.
  std::vector<GuestPath> bound_roots() const;
  // The copies or mounts of a guest's file system, in the order in which to search them.
  std::vector<std::string> roots_of(const GuestFacts& guest) const;

  std::string kallsyms;
  std::string vmlinux;
  bool seeks_host_vmlinux = true;
  std::vector<GuestPath> guest_kallsyms;
  std::vector<GuestPath> guest_modules;
  std::vector<GuestPath> guest_vmlinux;
  std::string guest_mount;
  std::vector<GuestPath> guest_roots;
  std::string recording_folder;  // of a recording that is one, and so may hold copies of /proc

  // A command offers these files to several recordings, so one that does not fit is no news.
  bool offered_to_several = false;
  VmSelectors vms_of_interest;  // if any, no note speaks of the other guests
};

// A file or folder of KernelFiles that served no guest of a recording.
struct UnusedGuestFile {
  std::string vm;
  std::string path;
  std::string why;
  bool is_root = false;
};
using UnusedGuestFiles = std::vector<UnusedGuestFile>;

// Fails for a guest's root, and counts any other file.
void note_unused(const UnusedGuestFiles& files, Diagnostics& diagnostics);
// The files that served none of several recordings, with the first one's reasons.
UnusedGuestFiles unused_by_all(const std::vector<UnusedGuestFiles>& recordings);

// One guest kernel's symbols as text, which is how a recording carries them.
struct GuestSymbolText {
  std::string vm;             // empty when offered to all
  uint32_t predecessors = 0;  // when `vm` is a pid: as in GuestFacts
  std::string origin;
  BuildId build_id;
  std::string kallsyms;
  std::string modules;
};

// A guest kernel that the user's options describe, ready to go into a recording.
struct GuestKernel {
  GuestSymbolText symbols;  // functions and section bounds only
  KernelFacts facts;
};

// Fails for a file that cannot serve. For DIR/PID of `guest_mount`, the VM is PID.
std::vector<GuestKernel> read_guest_kernels(const KernelFiles& files, Diagnostics& diagnostics);

class KernelFinder {
 public:
  // Reads the files that the user named, and fails for one that cannot serve.
  KernelFinder(const KernelFiles& files, const symbols::SearchPaths& paths,
               Diagnostics& diagnostics);
  ~KernelFinder();

  // Adds symbols that came with the recording. The user's files go first.
  void offer(GuestSymbolText symbols);
  void offer_for_host(const BuildId& build_id, std::string kallsyms);

  // Returns what any thread may call to read the kallsyms that find_host() is likely to want.
  std::function<void()> expect_host(const KernelFacts& facts);

  // Both searches count each refused file, with the reason, and each match without a build id.
  PlacedKernel find_host(const KernelFacts& facts);
  PlacedKernel find_guest(const GuestFacts& facts);
  // Finds the file of the very same build, wherever the names came from.
  KernelCode find_code(const KernelCodeQuery& query);

  // Otherwise find_guest() has nothing to judge by `sampled`.
  bool weighs_samples(const GuestFacts& facts) const;
  // Whether `address` lies in the text of any guest kernel on offer.
  bool in_offered_text(uint64_t address) const;
  // The user's files that find_guest() has neither used nor already counted as refused.
  UnusedGuestFiles unused_files() const;

 private:
  struct Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace kvmprof::ksyms
