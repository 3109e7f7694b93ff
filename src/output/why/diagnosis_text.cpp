#include <algorithm>
#include <ranges>

#include "kvmprof/base/interner.h"
#include "kvmprof/base/text.h"
#include "kvmprof/output/why/diagnosis_printer.h"

#include "why/next_command.h"

namespace kvmprof::output {
namespace {

using analysis::Cause;
using analysis::Diagnosis;
using analysis::VcpuPhase;

// What fits on one screen.
constexpr size_t kMostVcpus = 8;
constexpr size_t kMostCauses = 5;
constexpr size_t kMostParts = 3;
constexpr size_t kMostFrames = 4;
constexpr size_t kLongestName = 60;

std::string in_seconds(uint64_t time) {
  return fmt::format("{:.2f} s", static_cast<double>(time) / 1e9);
}

// Cuts between the characters of UTF-8.
std::string cut_to_fit(std::string_view name) {
  if (name.size() <= kLongestName) return std::string(name);
  size_t size = kLongestName - 3;
  while (size > 0 && (static_cast<unsigned char>(name[size]) & 0xc0) == 0x80) --size;
  return std::string(name.substr(0, size)) + "...";
}

std::string taker_name(const analysis::Taker& taker) {
  constexpr auto kKinds = std::to_array({"an unknown task", "the VM ", "the host process ",
                                         "the kernel thread ", "a CPU that was waking up",
                                         "kvmprof", "the VM's own threads", "the quota of "});
  const std::string_view kind = kKinds[index_of(taker.kind)];
  if (!kind.ends_with(' ')) return std::string(kind);
  return fmt::format("{}{}{}", kind, cut_to_fit(taker.name),
                     taker.pid != 0 ? fmt::format(" ({})", taker.pid) : "");
}

class DiagnosisText {
 public:
  DiagnosisText(const Diagnosis& diagnosis, TextBuffer& out) : diagnosis_(diagnosis), out_(out) {}

  void print(const std::string& recording) {
    out_.print("{}: {}, watched for {}\n\n", diagnosis_.vm,
               count_of(diagnosis_.vcpus.size() + diagnosis_.unseen_vcpus, "vCPU"),
               in_seconds(diagnosis_.duration));
    print_vcpus();
    if (diagnosis_.causes.empty()) {
      out_.print("Nothing stands out{}.\n\n",
                 diagnosis_.unmeasured.empty() ? "" : " in what was measured");
    }
    size_t number = 0;
    for (const Cause& cause : diagnosis_.causes | std::views::take(kMostCauses)) {
      out_.print("{}. ", ++number);
      std::visit([&](const auto& what) { print(what, cause.time); }, cause.what);
      out_.print("   $ {}\n\n", next_command(cause, diagnosis_, recording));
    }
    print_remarks();
  }

 private:
  void print_vcpus() {
    if (diagnosis_.vcpus.empty()) return;
    const bool is_counted = diagnosis_.lacks(analysis::Unmeasured::Exits);
    out_.put(is_counted ? "  vCPU   Guest    Host  Asleep   Steal\n"
                        : "  vCPU   Guest   Exits  Halted   Steal    Held  Unknown\n");
    std::vector<Diagnosis::Vcpu> vcpus = diagnosis_.vcpus;
    const bool shows_all = vcpus.size() <= kMostVcpus;
    if (!shows_all) {
      std::ranges::stable_sort(vcpus, {}, [](const Diagnosis::Vcpu& vcpu) {
        return vcpu.by_phase[index_of(VcpuPhase::Halted)];
      });
      Diagnosis::Vcpu rest;
      for (const Diagnosis::Vcpu& vcpu : std::span(vcpus).subspan(kMostVcpus - 1)) {
        std::ranges::transform(rest.by_phase, vcpu.by_phase, rest.by_phase.begin(), std::plus());
      }
      vcpus.resize(kMostVcpus);
      vcpus.back() = rest;
    }
    for (const Diagnosis::Vcpu& vcpu : vcpus) {
      const bool is_rest = !shows_all && &vcpu == &vcpus.back();
      out_.print("{:>6}", is_rest ? "others" : std::to_string(vcpu.index));
      using enum VcpuPhase;
      for (const VcpuPhase phase : {Guest, Handling, Halted, Waiting, Held, Unknown}) {
        if (is_counted && phase == Held) break;
        const double share = percent(vcpu.by_phase[index_of(phase)], vcpu.time());
        out_.print("{:>{}.1f}%", share, phase == Unknown ? 8 : 7);
      }
      out_.put('\n');
    }
    out_.put('\n');
  }

  void print_heading(std::string_view subject, uint64_t time) {
    out_.print("{}: {}, {:.0f}% of the vCPUs' time\n", subject, in_seconds(time),
               percent(time, diagnosis_.vcpu_time()));
  }

  void print_part(uint64_t time, uint64_t whole, std::string_view name) {
    out_.print("   {:>5.1f}%  {}\n", percent(time, whole), name);
  }

  void print(const Cause::Steal& steal, uint64_t time) {
    print_heading("vCPUs waited for a host CPU", time);
    for (const auto& [taker, part] : steal.takers | std::views::take(kMostParts)) {
      if (percent(part, time) >= 1) print_part(part, time, taker_name(taker));
    }
  }

  void print(const Cause::Quota& quota, uint64_t time) {
    print_heading("The VM's CPU quota held it back", time);
    out_.print("   The cgroup {} allows {:.0f}% of a CPU, and was throttled in {}\n",
               cut_to_fit(quota.use.cgroup), percent(quota.use.allowed, quota.use.period),
               count_of(quota.use.throttled_periods, "period"));
  }

  void print(const Cause::Exits& exits, uint64_t time) {
    const std::string what = exits.device.empty()
                                 ? exits.reason
                                 : fmt::format("{} ({})", cut_to_fit(exits.device), exits.reason);
    print_heading("Exits for " + (what.empty() ? "various reasons" : what), time);
    out_.print("   {} of {:.1f} us each", count_of(exits.count, "exit"),
               static_cast<double>(time) / 1e3 / static_cast<double>(exits.count));
    if (!diagnosis_.lacks(analysis::Unmeasured::VmmTime)) {
      out_.print(", {:.0f}% in the VMM and {:.0f}% in KVM", percent(exits.in_vmm, time),
                 percent(time - exits.in_vmm, time));
    }
    out_.put('\n');
    for (const auto& [command, part] : exits.commands | std::views::take(kMostParts - 1)) {
      if (percent(part, time) >= 1) print_part(part, time, "while " + command + " ran");
    }
  }

  void print(const Cause::Host& /*host*/, uint64_t time) {
    print_heading("The host ran in the vCPUs' place", time);
    out_.put("   That is KVM's and the VMM's work on exits, and polling for the end of a halt\n");
  }

  void print(const Cause::Absence& absence, uint64_t time) {
    print_heading("vCPUs were kept out of the guest", time);
    if (absence.unseen_vcpus > 0) {
      out_.print("   {} never entered it, and had not halted\n",
                 count_of(absence.unseen_vcpus, "vCPU"));
    }
    out_.print("   That happens when a VM is paused{} its VMM is blocked{}\n",
               absence.unseen_vcpus > 0 ? "," : " or",
               absence.unseen_vcpus > 0 ? ", or a vCPU gets no CPU at all" : "");
  }

  void print(const Cause::Memory& memory, uint64_t time) {
    if (diagnosis_.lacks(analysis::Unmeasured::Exits)) {
      out_.put("The host paged the VMM's memory, for a time that was not measured\n");
    } else {
      print_heading("The host handled faults on the guest's memory", time);
      out_.print("   {}, as at a first touch, and with swap, NUMA balancing or a migration\n",
                 count_of(memory.faults, "fault"));
    }
    out_.print("   The VMM had {}, and {} of it went {} swap\n",
               count_of(memory.major_faults, "major fault"),
               human_size(static_cast<uint64_t>(std::abs(memory.swap_growth))),
               memory.swap_growth < 0 ? "out of" : "into");
  }

  void print(const Cause::Code& code, uint64_t time) {
    print_heading(code.command.empty() ? "Guest code ran, of small or unknown tasks"
                                       : fmt::format("{} ({}) ran", code.command, code.pid),
                  time);
    for (const auto& [function, part] : code.functions | std::views::take(kMostParts)) {
      print_part(part, time, cut_to_fit(function));
    }
  }

  void print(const Cause::Wait& wait, uint64_t time) {
    constexpr auto kKinds = std::to_array(
        {"waited for a vCPU", "waited for the host to fetch a page", "waited for a disk",
         "waited for a lock in the kernel", "slept uninterruptibly", "waited for a file's lock",
         "waited for a lock (a futex)", "waited to write into a full pipe",
         "waited to send into a full socket", "waited to read from a pipe", "waited on a futex",
         "stood stopped"});
    const std::string others =
        wait.tasks > 1 ? fmt::format(" and {}", count_of(wait.tasks - 1, "other task")) : "";
    const std::string share =
        wait.tasks > 1
            ? fmt::format("{:.1f} tasks at a time", percent(time, diagnosis_.duration) / 100)
            : fmt::format("{:.0f}% of the time",
                          std::min(percent(time, diagnosis_.duration), 100.0));
    out_.print("{} ({}){} {}: {}, {}{}\n", wait.command, wait.pid, others,
               kKinds[index_of(wait.kind)], in_seconds(time), share,
               wait.has_run ? "" : ", and never ran");
    print_stack("kernel: ", wait.kernel_stack);
    print_stack("program:", wait.user_stack);
    if (may_be_normal(wait.kind) && wait.kind != analysis::WaitKind::Stopped) {
      out_.put("   This is normal if it only waits for work\n");
    }
  }

  void print_stack(std::string_view label, const std::vector<std::string>& stack) {
    if (stack.empty()) return;
    std::vector<std::string> names;
    std::ranges::unique_copy(stack | std::views::transform(cut_to_fit), std::back_inserter(names));
    const bool is_cut = names.size() > kMostFrames;
    if (is_cut) names.resize(kMostFrames);
    out_.print("   {} {}{}\n", label, join(names, " < "), is_cut ? " < ..." : "");
  }

  void print_remarks() {
    constexpr auto kUnmeasured = std::to_array(
        {"Who took the CPU was not recorded.", "The VMM's part of the exits was not recorded.",
         "The guest's code was not sampled.",
         "The waits of the guest's tasks were not recorded; 'kvmprof why VM' does that for Linux "
         "with BTF,\nand so does 'kvmprof serve --vm VM --off-cpu'.",
         "Records were lost, so much of the time is unknown; a larger -m avoids that.",
         "Exits were not recorded, so these are the scheduler's times, and a paused VM looks "
         "idle.\n"
         "'kvmprof serve --exits' adds the exits' reasons, and who took the CPU."});
    if (diagnosis_.causes.size() > kMostCauses) {
      out_.print("--json has {} more.\n",
                 count_of(diagnosis_.causes.size() - kMostCauses, "cause"));
    }
    for (const analysis::Unmeasured what : diagnosis_.unmeasured) {
      out_.print("{}\n", kUnmeasured[index_of(what)]);
    }
    if (diagnosis_.resting_tasks > 0) {
      out_.print(
          "{} slept for no reason that stands out.\n",
          count_of(diagnosis_.resting_tasks, diagnosis_.causes.empty() ? "task" : "other task"));
    }
    if (diagnosis_.swapped_bytes > 0) {
      out_.print("{} of the VMM's memory is in the host's swap.\n",
                 human_size(diagnosis_.swapped_bytes));
    }
    if (const double share = percent(diagnosis_.taken_by_kvmprof, diagnosis_.vcpu_time());
        share >= 1) {
      out_.print("Watching took {:.0f}% of the vCPUs' time, which is in none of the causes.\n",
                 share);
    }
  }

  const Diagnosis& diagnosis_;
  TextBuffer& out_;
};

}  // namespace

void print_diagnosis(const Diagnosis& diagnosis, const std::string& recording, TextBuffer& out) {
  DiagnosisText(diagnosis, out).print(recording);
}

}  // namespace kvmprof::output
