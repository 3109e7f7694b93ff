#include "find/kernel_files.h"

#include <elf.h>

#include <algorithm>
#include <array>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/base/text_buffer.h"
#include "kvmprof/ksyms/ksyms_counters.h"

#include "find/kernel_store.h"
#include "parse/kallsyms_line.h"

namespace kvmprof::ksyms {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kNoSymbols = "/dev/null";

void refuse_if_packed(std::string_view contents, const std::string& path) {
  constexpr size_t kBootHeaderOffset = 0x202;
  const bool is_boot_image =
      contents.starts_with("MZ") ||
      contents.substr(std::min(contents.size(), kBootHeaderOffset)).starts_with("HdrS");
  if (is_boot_image) {
    fail(
        "{} is a compressed boot image (vmlinuz), which has no symbol table; give the kernel's "
        "/proc/kallsyms, its System.map, or the vmlinux of its debug package",
        path);
  }
  constexpr std::array kMagics = {"\x1f\x8b"sv, "\xfd\x37zXZ"sv,      "\x28\xb5\x2f\xfd"sv,
                                  "BZh"sv,      "\x02\x21\x4c\x18"sv, "\x04\x22\x4d\x18"sv};
  if (std::ranges::any_of(kMagics, [&](auto magic) { return contents.starts_with(magic); })) {
    fail("{} is compressed; unpack it first, or if it is a vmlinuz give the kernel's kallsyms",
         path);
  }
}

std::vector<KernelModule> checked_modules(std::string contents, const std::string& path) {
  const std::string text = plain_text(std::move(contents));
  std::vector<KernelModule> modules = parse_modules(text);
  if (std::string_view rest = text; modules.empty() && !trim(text).empty()) {
    if (take_kallsyms_line(rest)) {
      fail("{} is a kallsyms, not a list of modules; were the two files swapped?", path);
    }
    fail("{} is not a copy of /proc/modules (what lsmod prints has no addresses)", path);
  }
  if (std::erase_if(modules, [](const KernelModule& m) { return m.range.start == 0; }) > 0 &&
      modules.empty()) {
    fail("all addresses in {} are zero: kptr_restrict hid them; read /proc/modules as root", path);
  }
  return modules;
}

void add_symbol_file(const GuestPath& named, GuestFiles& files) {
  std::optional<KernelSymbols> symbols = read_kernel_file(named.path);
  if (!symbols) return files.silenced.push_back(named.vm);
  const GuestSource source = named.vm.empty() ? GuestSource::UnboundFile : GuestSource::BoundFile;
  files.candidates.push_back({source, named.vm, std::move(*symbols)});
}

// A list goes with the symbols of its own VM. Failing that, it goes with any kallsyms that has its
// modules at the same addresses, since one VM has several names.
void add_module_file(const GuestPath& named, GuestFiles& files, Diagnostics& diagnostics) {
  if (named.path == kNoSymbols) return;
  const std::vector<KernelModule> listed = checked_modules(read_file(named.path), named.path);
  bool used = false;
  for (const bool own : {true, false}) {
    for (GuestCandidate& candidate : files.candidates) {
      KernelSymbols& symbols = candidate.symbols;
      if ((candidate.vm == named.vm) != own || (!own && symbols.modules.empty())) continue;
      if (!listed.empty() || symbols.modules.empty()) used |= symbols.add_module_list(listed);
    }
    if (used) return;
  }
  if (!files.silenced.empty()) return;
  if (listed.empty()) {
    fail("{} is empty; copy /proc/modules with cat, since scp and rsync take it for empty",
         named.path);
  }
  diagnostics.count(kModulesWithoutKallsyms, named.path);
}

// The guest owns what is mounted, so its links must not lead out to the host's files.
std::optional<std::string> read_mounted(const std::string& root, const std::string& path) {
  const UniqueFd fd = open_regular_file_in(root, path);
  return fd ? try_read_file(path_of_fd(fd.get())) : std::nullopt;
}

KernelSymbols read_mounted_guest(const std::string& root, Diagnostics& diagnostics) {
  std::optional<std::string> kallsyms = read_mounted(root, "/proc/kallsyms");
  if (!kallsyms) fail_errno("cannot read {}/proc/kallsyms", root);
  KernelSymbols symbols = parse_kallsyms(plain_text(std::move(*kallsyms)), root + "/proc/kallsyms");
  symbols.build_id = kernel_build_id(root);

  const std::string path = root + "/proc/modules";
  std::vector<KernelModule> listed =
      checked_modules(read_mounted(root, "/proc/modules").value_or(""), path);
  for (KernelModule& module : listed) module.build_id = module_build_id(module.name, root);
  if (!symbols.add_module_list(listed)) {
    diagnostics.count(kModulesOfOtherBoot, path);
  }
  return symbols;
}

// A mounted disk or a copy has the guest's programs, but nothing in /proc.
bool has_only_programs(const std::string& root) {
  const auto is_on_disk = [](const std::string& name) { return name != "proc" && name != "sys"; };
  return list_directory(root + "/proc").empty() &&
         std::ranges::any_of(list_directory(root), is_on_disk);
}

// A folder outlives its VM, so one that cannot be read fails the command only if all do.
void add_mounted_guests(const std::string& directory, GuestFiles& files, Diagnostics& diagnostics) {
  if (!is_directory(directory)) fail("--guestmount: {} is not a folder", directory);
  const std::vector<int> pids = list_numbered_entries(directory);
  if (pids.empty()) {
    fail("--guestmount: {} has no folder named for the pid of a VMM, as in {}/PID/proc/kallsyms",
         directory, directory);
  }
  std::vector<std::string> failures;
  for (const int pid : pids) {
    const std::string root = fmt::format("{}/{}", directory, pid);
    if (has_only_programs(root)) continue;
    try {
      files.candidates.push_back(
          {GuestSource::Mount, std::to_string(pid), read_mounted_guest(root, diagnostics)});
    } catch (const Error& error) {
      failures.emplace_back(error.what());
    }
  }
  if (failures.size() == pids.size()) throw Error(failures.front());
  for (const std::string& failure : failures) diagnostics.count(kUnreadableGuestKernel, failure);
}

// `perf inject --guest-data` brings along what `perf record --kcore` copied in the guest.
void add_recorded_guests(const std::string& recording, GuestFiles& files) {
  for (const std::string& name : list_directory(recording)) {
    std::string_view pid = name;
    if (!consume_prefix(pid, "kcore_dir__") || !parse_integer(pid)) continue;
    if (auto symbols = read_kcore_folder(fmt::format("{}/{}", recording, name)))
      files.candidates.push_back({GuestSource::Recording, std::string(pid), std::move(*symbols)});
  }
}

// A vmlinux knows the build id but not where the kernel was loaded; a kallsyms knows the opposite.
void share_build_ids(std::vector<GuestCandidate>& candidates) {
  for (GuestCandidate& candidate : candidates) {
    for (const GuestCandidate& other : candidates) {
      if (candidate.symbols.build_id.empty() && !other.symbols.build_id.empty() &&
          candidate.vm == other.vm && candidate.symbols.is_same_kernel(other.symbols)) {
        candidate.symbols.build_id = other.symbols.build_id;
      }
    }
  }
}

// About half of a kallsyms is data, which no sample needs.
std::string functions_of(const KernelSymbols& symbols) {
  std::string_view rest = *symbols.source;
  TextBuffer text;
  while (const auto line = take_kallsyms_line(rest)) {
    if (!line->is_code() && symbols.bounds.address_of(line->name) == 0) continue;
    append_kallsyms_line(*line, text);
  }
  return std::string(text.text());
}

GuestKernel describe(const GuestCandidate& candidate) {
  const KernelSymbols& symbols = candidate.symbols;
  GuestKernel kernel;
  kernel.symbols.vm = candidate.vm;
  kernel.symbols.origin = symbols.origin;
  kernel.facts.build_id = symbols.build_id;
  // Only an id that the guest itself gave can confirm the symbols later; a vmlinux's is a claim.
  if (candidate.source == GuestSource::Mount) kernel.symbols.build_id = symbols.build_id;
  kernel.symbols.kallsyms = functions_of(symbols);
  kernel.facts.text = symbols.text;
  kernel.facts.reference_symbol = symbols.bounds.text != 0 ? "_text" : "_stext";
  kernel.facts.reference_address = symbols.text.start;
  for (const ModuleSymbols& module : symbols.modules) {
    if (module.range.empty()) continue;
    kernel.facts.modules.push_back({module.name, module.range, module.build_id, {}});
    kernel.symbols.modules +=
        fmt::format("{} {} 0 - Live {:#x}\n", module.name, module.range.size(), module.range.start);
  }
  return kernel;
}

bool serves_any_guest(const GuestPath& root) {
  return root.vm.empty() || VmSelector(root.vm).is_all();
}

}  // namespace

std::vector<GuestPath> KernelFiles::bound_roots() const {
  std::vector<GuestPath> bound;
  for (const GuestPath& root : guest_roots) {
    if (!is_directory(root.path)) fail("--guestroot: {} is not a folder or a disk", root.path);
    if (!serves_any_guest(root)) bound.push_back(root);
  }
  return bound;
}

std::vector<std::string> KernelFiles::roots_of(const GuestFacts& guest) const {
  std::vector<std::string> own;
  std::vector<std::string> shared;  // only for a guest that has no root of its own
  for (const GuestPath& root : guest_roots) {
    if (serves_any_guest(root)) {
      shared.push_back(root.path);
    } else if (guest.is_called(root.vm)) {
      own.push_back(root.path);
    }
  }
  if (!own.empty()) shared.clear();

  const std::string mounted = fmt::format("{}/{}", guest_mount, guest.pid);
  if (!guest_mount.empty() && guest.predecessors == 0 && is_directory(mounted))
    own.push_back(mounted);
  own.insert(own.end(), shared.begin(), shared.end());
  return own;
}

KernelFiles without_stripped_vmlinuxes(KernelFiles files, Diagnostics& diagnostics) {
  const auto is_stripped = [&](const std::string& path) {
    const auto elf = symbols::ElfFile::open(open_regular_file(path));
    if (!elf || elf->build_id().empty() || elf->section_of_type(SHT_SYMTAB) != nullptr)
      return false;
    diagnostics.count(kStrippedVmlinux, path);
    return true;
  };
  if (is_stripped(files.vmlinux)) files.vmlinux.clear();
  std::erase_if(files.guest_vmlinux,
                [&](const GuestPath& named) { return is_stripped(named.path); });
  return files;
}

std::optional<KernelSymbols> read_kernel_file(const std::string& path) {
  if (path == kNoSymbols) return std::nullopt;
  if (is_directory(path)) fail("{} is a folder, not a kallsyms, a System.map or a vmlinux", path);
  if (const auto elf = symbols::ElfFile::open(open_regular_file(path)))
    return read_vmlinux(elf, path);

  std::string contents = read_file(path);
  if (contents.starts_with("\177ELF")) {
    const Bytes bytes = as_bytes(contents);
    const auto elf = symbols::ElfFile::from_bytes({bytes.begin(), bytes.end()});
    if (!elf) fail("{} is a damaged ELF file", path);
    return read_vmlinux(elf, path);
  }
  refuse_if_packed(contents, path);
  return parse_kallsyms(plain_text(std::move(contents)), path);
}

GuestFiles read_guest_files(const KernelFiles& files, Diagnostics& diagnostics) {
  GuestFiles result;
  for (const GuestPath& named : files.guest_kallsyms) add_symbol_file(named, result);
  for (const GuestPath& named : files.guest_vmlinux) add_symbol_file(named, result);
  for (const GuestPath& named : files.guest_modules) add_module_file(named, result, diagnostics);
  if (!files.guest_mount.empty()) add_mounted_guests(files.guest_mount, result, diagnostics);
  if (!files.recording_folder.empty()) add_recorded_guests(files.recording_folder, result);
  share_build_ids(result.candidates);
  return result;
}

std::vector<GuestKernel> read_guest_kernels(const KernelFiles& files, Diagnostics& diagnostics) {
  const std::vector<GuestCandidate> candidates = read_guest_files(files, diagnostics).candidates;
  std::vector<GuestKernel> kernels;
  for (auto candidate = candidates.begin(); candidate != candidates.end(); ++candidate) {
    const bool is_redundant_vmlinux =
        std::any_of(candidates.begin(), candidate, [&](const GuestCandidate& earlier) {
          return candidate->symbols.binary && earlier.vm == candidate->vm &&
                 earlier.symbols.build_id == candidate->symbols.build_id &&
                 earlier.symbols.is_same_kernel(candidate->symbols);
        });
    if (!is_redundant_vmlinux) kernels.push_back(describe(*candidate));
  }
  return kernels;
}

}  // namespace kvmprof::ksyms
