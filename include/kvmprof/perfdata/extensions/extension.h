// What kvmprof adds to the data stream. docs/file-format.md is the specification.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kvmprof/base/build_id.h"
#include "kvmprof/perfdata/format/fields.h"
#include "kvmprof/perfdata/format/sideband.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::perfdata {

// A later description of the pid adds to this one, unless that is of another VM: see
// resolve::VmLives.
struct VmDescription {
  struct Vcpu {
    int32_t index = 0;
    int32_t tid = 0;
  };
  struct Disk {
    std::string path;    // on the host
    std::string format;  // as QEMU calls it; empty when the VMM was not told
  };
  // A kernel thread that works for this VM, until its exit.
  struct Helper {
    int32_t pid = 0;

    bool operator==(const Helper&) const = default;
  };

  int32_t pid = 0;
  std::string name;
  std::string uuid;
  std::vector<Vcpu> vcpus;
  std::vector<Disk> disks;
  std::vector<Helper> helpers;
};

// The build id of what later maps of this path and inode hold. Unlike the header's table, it tells
// a program from its replacement, and it is there in a recording that was piped or killed.
struct FileIdentity {
  int32_t machine = kHostMachine;
  std::string path;  // as in the header's table: "[kernel.kallsyms]", "[vdso]", a module, a file
  Inode inode;       // zeros for what is no file
  BuildId build_id;
};

// A guest kernel's symbols that the user gave to `record`. The reader judges whom they fit.
struct GuestSymbolFiles {
  int32_t machine = kDefaultGuest;
  std::string origin;  // for messages
  BuildId build_id;
  std::string kallsyms;  // in the format of /proc/kallsyms
  std::string modules;   // in the format of /proc/modules
};

// A guest's kernel or one of its modules, as read from its memory. It holds from its time on, and a
// kernel replaces all that the guest had.
struct GuestCode {
  int32_t machine = 0;
  std::string module;  // empty for the kernel
  uint64_t start = 0;
  uint64_t end = 0;
  BuildId build_id;
  std::string kallsyms;  // in the format of /proc/kallsyms, with no module column
  uint64_t table = 0;    // in its place, the number of a GuestSymbolTable
};

// Unlike the other lists this one is public, since a probe sends GuestCode to the recorder.
template <>
inline constexpr auto kFields<GuestCode> = [](auto& io, auto& it) {
  io(it.machine, it.module, it.start, it.end, it.build_id, it.kallsyms, it.table);
};

// From its time on, these addresses of a guest may hold other code.
struct GuestCodeEnd {
  int32_t machine = 0;
  uint64_t start = 0;
  uint64_t end = UINT64_MAX;
};

// How a guest's kernel stacks are taken from its time on.
struct GuestStackMethod {
  int32_t machine = 0;
  std::string method;  // "orc", "fp" or "scan"

  enum class Kind : uint8_t { Unwound, Scanned };
  Kind kind() const { return method == "scan" ? Kind::Scanned : Kind::Unwound; }
};

// The guest's task at one sample: the next one of this vCPU's thread, if it has the same time. For
// a task that is on no vCPU, the VMM's main thread stands in. With no such sample, it tells of an
// exit.
struct GuestTask {
  int32_t machine = 0;
  int32_t vcpu_tid = 0;  // on the host
  int32_t pid = 0;
  int32_t tid = 0;
  std::string comm;
  uint64_t mm = 0;     // as in GuestMap; zero for a kernel thread, or when its maps are unknown
  std::string cgroup;  // its path in the v2 hierarchy; empty when unknown
  // The next three are for a task that waits.
  char state = 0;         // the letter of /proc/PID/stat, or '?' for a sleep that was not seen
  uint64_t switches = 0;  // how often it has left a CPU since its last such sample
  bool goes_on = false;   // the sample holds for each later GuestLook, until one ends it
  // One more than its count of context switches, or zero for unknown. So it has not left this vCPU
  // between two records with the same turn.
  uint64_t turn = 0;
};

// Code in a guest's user space. It replaces what the mm had at these addresses.
struct GuestMap {
  int32_t machine = 0;
  uint64_t mm = 0;  // the recorder's number for one run of one program, never used again
  uint64_t start = 0;
  uint64_t end = 0;
  uint64_t file_offset = 0;
  std::string path;        // in the guest, or "[vdso]" or "//anon"; empty when nothing is known
  uint64_t file_size = 0;  // zero when unknown
  BuildId build_id;
  uint64_t file = 0;       // the number that its GuestFileExcerpt would have, or zero
  std::string outer_path;  // of a container's file: where the guest's first mount namespace has it
};

// No later sample is of this mm.
struct GuestMmEnd {
  int32_t machine = 0;
  uint64_t mm = 0;
};

// Every event was being recorded at this time. So a silent vCPU has not changed its state.
struct Heartbeat {
  struct Vcpu {
    int32_t machine = 0;
    int32_t index = 0;
    int32_t tid = 0;
  };

  std::vector<Vcpu> halted;  // only in the first, and in some later ones where a window is kept
};

// From its time on, records of this CPU may be missing. The kernel says so only with that CPU's
// next record, which may be long in coming.
struct FullRing {
  int32_t cpu = 0;
  uint64_t until = 0;
};

// The symbols of all GuestCode with this number, which is never used again. Without symbols it says
// that no later code has the number.
struct GuestSymbolTable {
  // The lines have the addresses that the symbols would have if their code started here.
  static constexpr uint64_t kStart = 0xffff'ffff'0000'0000;

  uint64_t number = 0;
  std::string kallsyms;
};

// An ELF file with what the guest's memory had of one file's symbols and unwind tables. It is that
// guest's word, and so names no other machine's code.
struct GuestFileExcerpt {
  int32_t machine = 0;
  uint64_t file = 0;
  std::string image;
};

// Whole pages of the same file's code, but for its last.
struct GuestFileCode {
  int32_t machine = 0;
  uint64_t file = 0;
  uint64_t offset = 0;
  std::string code;
};

// New lines of the /tmp/perf-PID.map of an mm's process.
struct GuestJitNames {
  int32_t machine = 0;
  uint64_t mm = 0;
  bool replaces = false;  // the earlier lines no longer hold
  std::string lines;
  // Until then, addresses that several lines claim may hold the code of either.
  uint64_t read_at = 0;
};

// What the pages from `address` on held, in code of an mm that is from no file.
struct GuestGeneratedCode {
  int32_t machine = 0;
  uint64_t mm = 0;
  uint64_t address = 0;
  std::string code;
};

// A look at a guest's waiting tasks. Each sample that goes on counts again, with this period.
struct GuestLook {
  int32_t machine = 0;
  uint64_t period = 0;
  std::vector<int32_t> moved;  // the tids whose samples go on no longer
  bool ends_all = false;
};

// From its time on, and until the vCPU runs, this is what runs on the CPU for which it waits.
struct CpuTaken {
  enum class By : uint8_t { Unknown, Vm, Process, KernelThread, Idle, Kvmprof };

  int32_t vcpu_tid = 0;
  int32_t cpu = 0;
  By by = By::Unknown;
  int32_t pid = 0;   // of the VMM, the process or the kernel thread
  std::string name;  // a VM may have none
};

// The vCPU's thread is about to leave its CPU, since a probe has stopped it.
struct VcpuHeld {
  int32_t vcpu_tid = 0;
};

// What the host had counted for a VM by this time.
struct VmCounters {
  // A cgroup that limits the CPU time of some of its vCPUs. Times are nanoseconds.
  struct Quota {
    std::string cgroup;
    uint64_t allowed = 0;  // in each period
    uint64_t period = 0;
    uint64_t throttled = 0;  // summed over the CPUs, each time when it ends
    uint64_t throttled_periods = 0;
    std::vector<int32_t> vcpu_tids;  // empty when it limits the whole VMM
  };
  // Nanoseconds since the vCPU's thread began, by the scheduler's accounts.
  struct Vcpu {
    int32_t index = 0;
    int32_t tid = 0;
    uint64_t ran = 0;
    uint64_t in_guest = 0;  // a part of that, which most kernels count in whole ticks
    uint64_t waited = 0;    // for a CPU
  };

  int32_t machine = 0;
  uint64_t minor_faults = 0;
  uint64_t major_faults = 0;
  uint64_t swapped = 0;  // bytes of private memory
  std::vector<Quota> quotas;
  std::vector<Vcpu> vcpus;
};

// A guest's /proc/ioports and /proc/iomem from its time on. Each entry precedes those within it.
struct GuestResources {
  struct Entry {
    uint64_t first = 0;
    uint64_t last = 0;
    std::string name;
  };

  int32_t machine = 0;
  std::vector<Entry> ports;
  std::vector<Entry> memory;
};

// What a runtime on the host has called its generated code, in one run of one program. It has no
// date, and may come before or after its samples. Times are the recording's unless said otherwise.
struct JitNames {
  struct Entry {
    uint64_t start = 0;
    uint64_t end = 0;
    // The code took the place of what was there at some time between these two.
    uint64_t earliest = 0;
    uint64_t latest = 0;
    std::string name;  // empty where code has moved away
  };

  int32_t pid = 0;
  int32_t parent = 0;        // if it was forked at `time`, and so has that process's code
  uint64_t time = 0;         // in the run, and before it ran any such code
  uint64_t wall_lead = 0;    // what the wall clock shows more, modulo 2^64; zero when unknown
  uint64_t started = 0;      // the run, on the wall clock; zero when unknown
  bool skips_lines = false;  // its map begins with those of an earlier run
  bool is_from_dump = false;
  std::vector<Entry> entries;
};

// The symbols of the host's kernel and its modules, in a recording that is made to be taken away.
struct HostKernelSymbols {
  BuildId build_id;
  std::string kallsyms;
};

// The order numbers the kinds in the file, so a new one goes at the end. Its fields are listed in
// extension.cpp.
using Extension =
    std::variant<VmDescription, FileIdentity, GuestSymbolFiles, GuestCode, GuestCodeEnd,
                 GuestStackMethod, GuestTask, GuestMap, GuestMmEnd, Heartbeat, FullRing,
                 RecordingTraits, GuestSymbolTable, GuestFileExcerpt, GuestFileCode, GuestJitNames,
                 GuestGeneratedCode, GuestLook, CpuTaken, VcpuHeld, VmCounters, GuestResources,
                 JitNames, HostKernelSymbols>;

// Appends as many records as it takes. With a time it takes effect then, in order with the
// kernel's records; with none, ahead of all that follows it in the file.
void encode_extension(const Extension& extension, uint64_t time, ByteBuffer& out);

// For a record as a RecordSource delivers it, with its parts joined. Nothing if it is damaged.
std::optional<Extension> decode_extension(const Record& record, std::endian order);
// Each gives nothing, and costs little, for any other record.
std::optional<RecordingTraits> decode_traits(const Record& record, std::endian order);
std::optional<JitNames> decode_jit_names(const Record& record, std::endian order);

}  // namespace kvmprof::perfdata
