#include "destinations/kcore_folder.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/draft.h"
#include "kvmprof/base/os/sudo.h"
#include "kvmprof/ksyms/parse/kernel_facts.h"

namespace kvmprof::record {
namespace {

constexpr uint64_t kKcorePage = 4096;

AddressRange kernel_code_of(std::string_view kallsyms) {
  const uint64_t start = ksyms::find_kallsyms_address(kallsyms, "_text").value_or(0);
  const uint64_t end = ksyms::find_kallsyms_address(kallsyms, "_etext").value_or(0);
  if (start == 0 || end <= start)
    fail("--kcore needs the kernel's addresses; run as root with kernel.kptr_restrict at 0 or 1");
  return {start, end};
}

bool is_kcore_folder(const std::string& path) {
  std::error_code none;
  const auto is_real_folder = [&](const std::string& name) {
    return std::filesystem::is_directory(std::filesystem::symlink_status(name, none));
  };
  return is_real_folder(path) && is_real_folder(path + "/kcore_dir") &&
         list_directory(path) == std::vector<std::string>{"data", "kcore_dir"};
}

void remove_kcore_folder(const std::string& path) {
  for (const char* const part :
       {"/kcore_dir/kcore", "/kcore_dir/kallsyms", "/kcore_dir/modules", "/kcore_dir", "/data", ""})
    std::ignore = std::remove((path + part).c_str());
}

void write_private_file(const std::string& path, Bytes contents) {
  const UniqueFd fd(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (!fd || !write_fully(fd.get(), contents)) fail_errno("cannot write {}", path);
}

}  // namespace

KcoreFolder::KcoreFolder(std::string proc) : proc_(std::move(proc)), memory_(proc_ + "/kcore") {
  kernel_code_of(read_file(proc_ + "/kallsyms"));
}

// An ELF core file with a segment for the kernel, and one for each module.
ByteBuffer KcoreFolder::copy_code(std::string_view kallsyms, std::string_view modules) const {
  std::vector<AddressRange> ranges{kernel_code_of(kallsyms)};
  for (const ksyms::KernelModule& module : ksyms::parse_modules(modules)) {
    if (module.range.start != 0) ranges.push_back(module.range);
  }
  std::ranges::sort(ranges, {}, &AddressRange::start);
  // Since Linux 6.4 a module's size counts its data too, which lies elsewhere.
  for (size_t next = 1; next < ranges.size(); ++next)
    ranges[next - 1].end = std::min(ranges[next - 1].end, ranges[next].start);

  const Elf64_Ehdr header{
      .e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
      .e_type = ET_CORE,
      .e_machine = EM_X86_64,
      .e_version = EV_CURRENT,
      .e_phoff = sizeof(Elf64_Ehdr),
      .e_ehsize = sizeof(Elf64_Ehdr),
      .e_phentsize = sizeof(Elf64_Phdr),
      .e_phnum = static_cast<uint16_t>(ranges.size())};
  ByteBuffer image(sizeof header + (ranges.size() * sizeof(Elf64_Phdr)));
  ByteWriter out(image);
  out.patch(0, header);
  for (size_t entry = sizeof header; const AddressRange& range : ranges) {
    out.zeros(align_up(out.size(), kKcorePage) - out.size());
    out.patch(std::exchange(entry, entry + sizeof(Elf64_Phdr)), Elf64_Phdr{.p_type = PT_LOAD,
                                                                           .p_flags = PF_R | PF_X,
                                                                           .p_offset = out.size(),
                                                                           .p_vaddr = range.start,
                                                                           .p_filesz = range.size(),
                                                                           .p_memsz = range.size(),
                                                                           .p_align = kKcorePage});
    out.bytes(memory_.copy(kvm::HostAddress(range.start), range.size()));
  }
  return image;
}

void KcoreFolder::wrap(const std::string& recording) const {
  const std::string kallsyms = read_file(proc_ + "/kallsyms");
  const std::string modules = try_read_file(proc_ + "/modules").value_or("");
  const ByteBuffer code = copy_code(kallsyms, modules);

  const CallersRights rights;
  std::string draft = recording + ".XXXXXX";
  if (mkdtemp(draft.data()) == nullptr) fail_errno("cannot make a folder beside {}", recording);
  try {
    const std::string inner = draft + "/kcore_dir";
    if (mkdir(inner.c_str(), S_IRWXU) != 0) fail_errno("cannot create {}", inner);
    write_private_file(inner + "/kallsyms", as_bytes(kallsyms));
    write_private_file(inner + "/modules", as_bytes(modules));
    write_private_file(inner + "/kcore", code);
    if (rename(recording.c_str(), (draft + "/data").c_str()) != 0)
      fail_errno("cannot move {}", recording);
  } catch (const Error& error) {
    remove_kcore_folder(draft);
    fail("{}; the recording is kept, without the kernel's code", error.what());
  }
  if (rename(draft.c_str(), recording.c_str()) != 0)
    fail_errno("the recording is in {}, which cannot be renamed", draft);
}

EarlierKcoreFolder::EarlierKcoreFolder(std::string path) : path_(std::move(path)) {
  const CallersRights rights;
  if (!is_kcore_folder(path_)) return;
  aside_ = fmt::format("{}.old.{}", path_, getpid());
  if (!rename_unless_taken(path_, aside_)) fail_errno("cannot move the previous {} aside", path_);
}

EarlierKcoreFolder::~EarlierKcoreFolder() {
  if (aside_.empty()) return;
  const CallersRights rights;
  rename_unless_taken(aside_, path_);
}

void EarlierKcoreFolder::keep_as_previous() {
  const CallersRights rights;
  const std::string old = path_ + ".old";
  if ((!aside_.empty() || path_exists(path_)) && is_kcore_folder(old)) remove_kcore_folder(old);
  if (aside_.empty()) return;
  unlink(old.c_str());
  if (rename(aside_.c_str(), old.c_str()) != 0)
    fail_errno("cannot keep the previous {} as {}", path_, old);
  aside_.clear();
}

}  // namespace kvmprof::record
