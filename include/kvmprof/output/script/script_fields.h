#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "kvmprof/base/choices.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::output {

enum class Field : uint8_t {
  Owner,
  Side,
  Vm,
  MachinePid,
  Vcpu,
  Comm,
  Pid,
  Tid,
  GuestPid,
  GuestTid,
  GuestCgroup,
  GuestState,
  Cgroup,
  Cpu,
  Misc,
  Tod,
  Time,
  Period,
  Event,
  Trace,
  Addr,
  Addrsym,
  Weight,
  DataSrc,
  InsLat,
  RetireLat,
  Iregs,
  Uregs,
  Brstack,
  Brstacksym,
  Brstackoff,
  Brstackinsn,
  Brstackinsnlen,
  Brstackdisasm,
  PhysAddr,
  DataPageSize,
  CodePageSize,
  Ip,
  Sym,
  Symoff,
  Dso,
  Srcline,
  Srccode,
  BpfOutput,
  Metric,
  Insnlen,
  Insn,
  Disasm,
  Flags,
  Callindent,
  Ipc,
  Synth,
};

class Fields {
 public:
  constexpr Fields() = default;
  constexpr Fields(std::initializer_list<Field> fields) {
    for (const Field field : fields) set(field, true);
  }

  constexpr bool has(Field field) const { return (bits_ & bit(field)) != 0; }
  constexpr bool has_any(Fields fields) const { return (bits_ & fields.bits_) != 0; }
  constexpr bool empty() const { return bits_ == 0; }
  constexpr auto operator<=>(const Fields&) const = default;
  constexpr void set(Field field, bool on) {
    bits_ = on ? bits_ | bit(field) : bits_ & ~bit(field);
  }

 private:
  static constexpr uint64_t bit(Field field) { return uint64_t{1} << static_cast<int>(field); }
  uint64_t bits_ = 0;
};

// What `script -F` has said so far.
class FieldChoice {
 public:
  static ChoiceNames names();
  // "comm,tid", "+pid,-period", or either after "hw:", "sw:", "trace:", "raw:", "break:" or
  // "synth:".
  // Throws UsageError.
  void parse(std::string_view text);

  bool asks_for(Field field) const;
  // By event. Fails when the user asks for what no event has recorded.
  std::vector<Fields> fields_for(const perfdata::Metadata& metadata) const;
  // The fields that perf prints by itself for this recording, and that here must be asked for.
  ChoiceNames withheld(const perfdata::Metadata& metadata) const;

 private:
  struct Choice {
    bool replaces_defaults = false;
    Fields added;
    Fields removed;
  };

  static constexpr std::array<std::string_view, 6> kKinds = {"hw",  "sw",    "trace",
                                                             "raw", "break", "synth"};
  static void apply(std::string_view list, Choice& choice);

  std::array<Choice, kKinds.size()> choices_;
};

}  // namespace kvmprof::output
