#include <array>

#include "commands.h"

namespace kvmprof::cli {
namespace {

struct BuildOption {
  std::string_view name;
  bool is_on;
  std::string_view macro;
};

// perf 6.1's names in its order, then those of later ones that programs ask for.
constexpr auto kBuildOptions = std::to_array<BuildOption>({
    {"dwarf", true, "HAVE_DWARF_SUPPORT"},
    {"dwarf_getlocations", false, "HAVE_DWARF_GETLOCATIONS_SUPPORT"},
    {"glibc", true, "HAVE_GLIBC_SUPPORT"},
    {"syscall_table", false, "HAVE_SYSCALL_TABLE_SUPPORT"},
    {"libbfd", false, "HAVE_LIBBFD_SUPPORT"},
    {"debuginfod", true, "HAVE_DEBUGINFOD_SUPPORT"},
    {"libelf", true, "HAVE_LIBELF_SUPPORT"},
    {"libnuma", false, "HAVE_LIBNUMA_SUPPORT"},
    {"numa_num_possible_cpus", false, "HAVE_LIBNUMA_SUPPORT"},
    {"libperl", false, "HAVE_LIBPERL_SUPPORT"},
    {"libpython", false, "HAVE_LIBPYTHON_SUPPORT"},
    {"libslang", false, "HAVE_SLANG_SUPPORT"},
    {"libcrypto", false, "HAVE_LIBCRYPTO_SUPPORT"},
    {"libunwind", true, "HAVE_LIBUNWIND_SUPPORT"},
    {"libdw-dwarf-unwind", true, "HAVE_DWARF_SUPPORT"},
    {"zlib", true, "HAVE_ZLIB_SUPPORT"},
    {"lzma", true, "HAVE_LZMA_SUPPORT"},
    {"get_cpuid", true, "HAVE_AUXTRACE_SUPPORT"},
    {"bpf", false, "HAVE_LIBBPF_SUPPORT"},
    {"aio", false, "HAVE_AIO_SUPPORT"},
    {"zstd", true, "HAVE_ZSTD_SUPPORT"},
    {"libpfm4", true, "HAVE_LIBPFM"},
    {"libtraceevent", true, "HAVE_LIBTRACEEVENT"},
    {"bpf_skeletons", false, "HAVE_BPF_SKEL"},
    {"dwarf-unwind", true, "HAVE_DWARF_UNWIND_SUPPORT"},
    {"libcapstone", false, "HAVE_LIBCAPSTONE_SUPPORT"},
    {"libopencsd", false, "HAVE_CSTRACE_SUPPORT"},
});

class VersionCommand : public Command {
 public:
  void declare(Options& options) override {
    options.flag("--build-options", "tell which of perf's optional parts kvmprof has",
                 lists_options_);
  }

  int run(const Arguments& /*operands*/, Context& context) override {
    context.out.put("kvmprof " KVMPROF_VERSION "\n");
    if (!lists_options_) return 0;
    for (const auto& [name, is_on, macro] : kBuildOptions)
      context.out.print("{:>22}: [ {:<3} ]  # {}\n", name, is_on ? "on" : "OFF", macro);
    return 0;
  }

 private:
  bool lists_options_ = false;
};

}  // namespace

const CommandInfo kVersionCommand = {
    .name = "version",
    .summary = "Show the version",
    .examples = "kvmprof version --build-options",
    .make = make_command<VersionCommand>,
};

}  // namespace kvmprof::cli
