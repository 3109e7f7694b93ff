#include "find/kernel_code.h"

#include <utility>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"
#include "kvmprof/symbols/find/binary.h"

#include "find/kernel_store.h"

namespace kvmprof::ksyms {
namespace {

template <typename... Args>
KernelCode no_code(fmt::format_string<Args...> format, Args&&... args) {
  return {.why_none = fmt::format(format, std::forward<Args>(args)...)};
}

std::string advice(const KernelCodeQuery& query) {
  return fmt::format(
      "give the kernel's vmlinux{} as {}, or install its debug package",
      query.build_id.empty() ? "" : fmt::format(" with build id {}", query.build_id.hex()),
      query.guest ? "--guestvmlinux" : "--vmlinux");
}

}  // namespace

KernelCodeFinder::KernelCodeFinder(const KernelFiles& files, symbols::SearchPaths paths)
    : paths_(std::move(paths)), seeks_host_vmlinux_(files.seeks_host_vmlinux) {
  for (const std::string& path : {files.vmlinux, files.kallsyms}) {
    if (!path.empty()) given_.push_back({.named = {.path = path}});
  }
  for (const auto* const arguments : {&files.guest_vmlinux, &files.guest_kallsyms}) {
    for (const GuestPath& named : *arguments)
      given_.push_back({.named = named, .for_guests = true});
  }
}

KernelCode KernelCodeFinder::find(const KernelCodeQuery& query) {
  const symbols::PlacedSymbols& names = query.names;
  if (names.binary && names.binary->program() != nullptr) return {names.binary, names.shift};
  return query.module.empty() ? find_kernel(query) : find_module(query);
}

KernelCodeFinder::Vmlinux KernelCodeFinder::read(
    const std::shared_ptr<const symbols::ElfFile>& file, std::string origin) {
  if (!file) return {};
  Vmlinux vmlinux{.origin = std::move(origin)};
  try {
    vmlinux.symbols = read_vmlinux(file, vmlinux.origin);
    vmlinux.binary = vmlinux.symbols->binary;
  } catch (const Error&) {
    vmlinux.binary = std::make_shared<const symbols::Binary>(file);
  }
  return vmlinux;
}

KernelCode KernelCodeFinder::place(const Vmlinux& vmlinux, const KernelCodeQuery& query) {
  const symbols::ElfFile* const file = vmlinux.binary->program();
  if (file == nullptr) return no_code("{} holds debug information alone", vmlinux.origin);
  if (!query.build_id.empty() && file->build_id() != query.build_id) {
    return no_code("{} is of another kernel, with build id {}", vmlinux.origin,
                   file->build_id().empty() ? "missing" : file->build_id().hex());
  }
  if (query.build_id.empty() && !(vmlinux.symbols && query.names.table)) {
    return no_code("neither a build id nor symbols tell whether {} is of this kernel",
                   vmlinux.origin);
  }

  // A kernel's text begins with .text, and KASLR moves it by whole pages.
  const symbols::ElfSection* const text = file->section(".text");
  const uint64_t linked_at = vmlinux.symbols   ? vmlinux.symbols->text.start
                             : text != nullptr ? text->address.value
                                               : 0;
  const uint64_t shift = query.start - linked_at;
  if (query.start == 0 || linked_at == 0 || shift % kKernelPageSize != 0) {
    return no_code("the recording does not tell where the text of {} lay", vmlinux.origin);
  }
  if (vmlinux.symbols && query.names.table &&
      !lie_alike({vmlinux.symbols->table, shift}, query.names)) {
    return no_code("{} is of another kernel: its functions lie elsewhere", vmlinux.origin);
  }
  return {vmlinux.binary, shift};
}

const KernelCodeFinder::Vmlinux& KernelCodeFinder::installed(const BuildId& id) {
  const auto [entry, added] = installed_.try_emplace(id);
  if (added) entry->second = read(find_code_file(id, "", paths_), "the installed vmlinux");
  return entry->second;
}

KernelCode KernelCodeFinder::find_kernel(const KernelCodeQuery& query) {
  if (!query.guest && !seeks_host_vmlinux_)
    return no_code("its code is in a vmlinux; leave out --ignore-vmlinux");
  const auto is_meant = [&guest = query.guest](const GivenFile& given) {
    if (!guest) return !given.for_guests;
    const std::string& vm = given.named.vm;
    return given.for_guests && (vm.empty() || guest->is_called(vm));
  };
  std::vector<std::string> reasons;
  const auto judge = [&](const Vmlinux& vmlinux) {
    KernelCode code = vmlinux.binary ? place(vmlinux, query) : KernelCode();
    if (!code.why_none.empty()) reasons.push_back(code.why_none);
    return code;
  };

  for (GivenFile& given : given_) {
    if (!is_meant(given)) continue;
    const std::string& path = given.named.path;
    if (!given.opened) given.opened = read(symbols::ElfFile::open(open_regular_file(path)), path);
    if (KernelCode code = judge(*given.opened); code.binary) return code;
  }
  if (KernelCode code = judge(installed(query.build_id)); code.binary) return code;
  return no_code("{}; {}", reasons.empty() ? "no vmlinux was found" : join(reasons, "; "),
                 advice(query));
}

KernelCode KernelCodeFinder::find_module(const KernelCodeQuery& query) const {
  if (query.build_id.empty()) {
    return no_code("the recording lacks the module's build id, so no .ko can be checked");
  }
  const auto file = find_code_file(query.build_id, query.module, paths_);
  const symbols::PlacedSymbols object =
      file ? read_module_object(file, query.start) : symbols::PlacedSymbols();
  if (object.binary) return {object.binary, object.shift};
  return no_code("no .ko with build id {} was found; install the kernel's debug package",
                 query.build_id.hex());
}

}  // namespace kvmprof::ksyms
