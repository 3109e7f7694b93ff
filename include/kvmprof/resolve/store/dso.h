#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "kvmprof/base/lazy.h"
#include "kvmprof/ksyms/find/kernel_finder.h"
#include "kvmprof/resolve/store/note_gate.h"
#include "kvmprof/resolve/store/vm_lives.h"
#include "kvmprof/symbols/elf/function_bounds.h"
#include "kvmprof/symbols/elf/symbol_table.h"
#include "kvmprof/symbols/find/binary.h"
#include "kvmprof/unwind/cfi/call_frame_info.h"

namespace kvmprof::resolve {

// Something that code was mapped from. Its symbols are read when they are first needed.
class Dso : public std::enable_shared_from_this<Dso> {
 public:
  enum class Kind : uint8_t {
    File,  // a program or library: a dso_offset in it is a file offset
    Jit,   // a dso_offset in this and in the rest is the address at run time
    Kernel,
    Module,
    Ksymbol,  // kernel code in no image, such as a BPF program
    Memory,   // nothing that could have names
  };

  // Where a file is looked for, which tells what the user could still do if it is not found.
  enum class Sought : uint8_t {
    OnHost,
    AlsoInRoots,  // the user gave folders or disks for its guest
    InVain,       // the recording has nothing by which a file could be taken for it
  };

  // How much was found that could name its code.
  enum class Coverage : uint8_t {
    None,
    Excerpt,  // of a guest's file that has more symbols
    Stripped,
    Full,
  };

  // What a MergedStore keeps of a Dso's contents, once its frames have their names.
  struct Remains {
    Coverage coverage = Coverage::None;
    std::string scope;  // what an unnamed address means something in, besides the build id
  };

  // Equal names are one object, as with Name.
  using SharedName = std::shared_ptr<const std::string>;

  struct Description {
    Kind kind = Kind::Memory;
    SharedName path;        // as `script` shows it
    SharedName short_name;  // as `report` shows it
    BuildId build_id;
    MachineId machine = MachineId::Host;  // of a kernel or module
    uint64_t load_address = 0;            // of a module
    bool may_borrow_table = false;        // of symbols, from equal code that lies elsewhere
    bool in_guest_program = false;        // then the path means nothing on the host
    Sought sought = Sought::OnHost;
    std::shared_ptr<NoteGate> notes;  // only when samples are filtered
    bool needs_no_file = false;       // generated code whose names, if any, are in the recording
    std::optional<Remains> remains;   // then there are no contents
  };

  struct Contents {
    std::unique_ptr<symbols::Binary> binary;           // for a file
    symbols::PlacedSymbols symbols;                    // for the rest
    std::optional<unwind::ProgramSections> generated;  // for a copy of generated code
  };

  struct Hit {
    const symbols::Symbol* symbol;
    uint64_t offset;
  };

  struct Code {
    const symbols::Binary* binary;
    ElfAddress address;
  };

  // Takes the names of a kernel or module, and finds the file with its instructions.
  using CodeSearch = std::function<ksyms::KernelCode(const symbols::PlacedSymbols&)>;

  Dso(Description description, std::function<Contents()> load, CodeSearch search = {});

  const Description& description() const { return description_; }
  Kind kind() const { return description_.kind; }
  bool is_generated_in_guest() const {
    return kind() == Kind::Jit && description_.in_guest_program;
  }
  // Whether the filters have left out all of its samples so far.
  bool is_out_of_focus() const { return description_.notes && !description_.notes->is_open(); }
  const symbols::Binary* binary() const { return contents_.get().binary.get(); }
  // False when only an excerpt or a debug file was found.
  bool has_whole_file() const { return binary() && binary()->program() && !binary()->is_excerpt(); }
  Coverage coverage() const;
  // The short name without the pid in "[guest.kernel.kallsyms.PID]" and "[JIT] tid PID".
  std::string_view stable_name() const;

  // Reads the symbols, so that several threads can share out the work ahead of the look-ups.
  const symbols::SymbolTable* symbols() const;
  std::optional<Hit> symbol_at(uint64_t dso_offset) const;
  // Where this Dso's own table has the symbol, or would have it.
  uint64_t start_of(const symbols::Symbol& symbol) const {
    return symbol.start() + (description_.may_borrow_table ? contents_.get().symbols.shift : 0);
  }
  // The dso_offset at which the function around this one starts, if a file's .eh_frame tells.
  std::optional<uint64_t> function_start(uint64_t dso_offset) const;
  // The ELF file behind a dso_offset, which a kernel has only when its vmlinux was found.
  std::optional<Code> code_at(uint64_t dso_offset) const;
  // As code_at(), for a binary that has a program(). For a kernel, asking may start a search for
  // it.
  std::optional<Code> instructions_at(uint64_t dso_offset) const;
  // For all but a file: where the instructions are, or why there are none.
  const ksyms::KernelCode& kernel_code() const { return kernel_code_.get(); }
  // Null for all but a file that was found, and a copy of generated code.
  const unwind::CallFrameInfo* call_frame_info() const { return call_frame_info_.get().get(); }

 private:
  Description description_;
  Lazy<Contents> contents_;
  Lazy<ksyms::KernelCode> kernel_code_;
  Lazy<std::unique_ptr<unwind::CallFrameInfo>> call_frame_info_;
  Lazy<symbols::FunctionBounds> function_bounds_;
};

}  // namespace kvmprof::resolve
