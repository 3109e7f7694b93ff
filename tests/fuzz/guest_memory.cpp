// The input is a byte that chooses a guest, and then edits to its RAM, symbols and registers.
// Random RAM would not get past the first page table.
#include <array>

#include "kvmprof/guest/kernel/kernel_watch.h"
#include "kvmprof/guest/tasks/processes.h"
#include "kvmprof/guest/waits/waiting_tasks.h"
#include "kvmprof/guest/x86/linux/stack_walker.h"
#include "kvmprof/guest/x86/mmu/kernel_ram.h"

#include "guest_scenes.h"
#include "target.h"

namespace kvmprof {
namespace {

constexpr size_t kMaxFrames = 32;
constexpr uint64_t kSecondNs = 1'000'000'000;

// Most of a page is zeros that nobody reads, so edits land near what is not.
class Places {
 public:
  explicit Places(const guest::SparseRam& ram) {
    for (const auto& [start, end] : ram.touched(guest::kAllRam)) {
      for (GuestPhysical page = start; page < end; page = page + guest::kGuestPageSize)
        add(ram, page);
    }
  }

  GuestPhysical take(ByteReader& input) const {
    const std::vector<GuestPhysical>& words = by_page_[input.u8() % by_page_.size()];
    const GuestPhysical word = words[input.u16() % words.size()];
    return word + static_cast<uint64_t>(static_cast<int8_t>(input.u8()));
  }

 private:
  void add(const guest::SparseRam& ram, GuestPhysical page) {
    std::array<uint32_t, guest::kGuestPageSize / 4> contents{};
    ram.read(page, mutable_bytes_of(contents));
    std::vector<GuestPhysical> words;
    for (size_t index = 0; index < contents.size(); ++index) {
      if (contents[index] != 0) words.push_back(page + (4 * index));
    }
    if (!words.empty()) by_page_.push_back(std::move(words));
  }

  std::vector<std::vector<GuestPhysical>> by_page_;
};

class Guest final : public guest::MmListener, guest::CopyListener, guest::WaitListener {
 public:
  Guest(const GuestScene& scene, const Places& places)
      : places_(places),
        ram_(std::make_shared<guest::SparseRam>(scene.ram)),
        kernel_(std::make_shared<guest::LinuxKernel>(scene.kernel)),
        vcpu_(scene.vcpu) {
    kernel_->memory = ram_;
  }

  // Applies edits up to a pause, after which the guest is read and then changes further.
  void edit(ByteReader& input) {
    enum Kind : uint8_t { Set, Add, Copy, Symbol, Register, Pause, Kinds };
    while (!input.at_end()) {
      const uint8_t code = input.u8();
      const size_t size = size_t{8} >> (code / Kinds % 4);
      switch (code % Kinds) {
        case Set:
        case Add: {
          const GuestPhysical place = places_.take(input);
          const bool adds = code % Kinds == Add;
          ram_->write_word(place, adds ? word_at(place) + small(input) : input.word(size), size);
          break;
        }
        case Copy: {
          const GuestPhysical place = places_.take(input);
          ram_->write_word(place, word_at(places_.take(input)), size);
          break;
        }
        case Symbol:
          if (!plans_.stacks && kernel_->symbols.size() > 0) move_symbol(input, size);
          break;
        case Register: {
          uint64_t& value = take_register(input);
          value ^= input.word(size);
          break;
        }
        default:
          return;
      }
    }
  }

  void read() {
    if (kernel_->symbols.size() == 0) return search();
    for (const auto& module : guest::read_guest_modules(*kernel_, diagnostics_)) {
      guest::append_kallsyms(module->symbols, kernel_->word_size, module->name, false, found);
    }
    found += guest::guest_proc_modules(*kernel_, diagnostics_);
    attempt([&] { guest::read_guest_processes(*kernel_, diagnostics_); });
    if (!watch_.kernel() && watch_.accepts(*kernel_)) watch_.follow(kernel_);
    if (watch_.kernel()) {
      watch_.poll({[this] { return std::chrono::seconds(++now_); },
                   [this] {
                     return std::vector{kernel_->text.start +
                                        (now_ % 2 == 0 ? 0 : kernel_->text.size())};
                   }});
    }
    attempt([&] { walk(); });
    attempt([&] { look_at_waits(); });
  }

  std::string found;

 private:
  uint64_t begin_mm() override { return ++mms_; }
  void add_code(uint64_t /*mm*/, const guest::NamedCode& code, uint64_t /*time*/) override {
    found += code.path;
  }
  void end_mm(uint64_t /*mm*/) override {}
  void add_excerpt(uint64_t /*file*/, Bytes /*image*/) override {}
  void add_file_code(uint64_t /*file*/, FileOffset /*offset*/, Bytes /*code*/) override {}
  void add_jit_names(uint64_t /*mm*/, std::string_view lines, bool /*replaces*/,
                     uint64_t /*time*/) override {
    insist(lines.empty() || lines.ends_with('\n'), "a JIT map comes in whole lines");
  }
  void add_generated_code(uint64_t /*mm*/, uint64_t /*address*/, Bytes /*code*/,
                          uint64_t /*time*/) override {}

  void add_look(uint64_t /*period*/, std::span<const int32_t> /*moved*/,
                uint64_t /*time*/) override {}
  void add_sample(const guest::TaskSample& sample, uint64_t /*time*/) override {
    insist(sample.stack.task.has_value(), "a waiting task's sample names it");
    insist(sample.stack.kernel.size() + sample.stack.user.size() <= kMaxFrames,
           "a waiting task's walk keeps to its limit");
    insist(sample.waited <= now_ * kSecondNs, "no task waits for longer than it was watched");
  }

  static uint64_t small(ByteReader& input) { return static_cast<uint64_t>(input.i16()); }

  uint64_t word_at(GuestPhysical place) const {
    uint64_t word = 0;
    ram_->read(place, mutable_bytes_of(word));
    return word;
  }

  void move_symbol(ByteReader& input, size_t size) {
    guest::edit_symbols(*kernel_, [&](std::vector<guest::GuestSymbol>& symbols) {
      guest::GuestSymbol& symbol = symbols[input.u8() % symbols.size()];
      symbol.address.value ^= input.word(size);
      if (size == 1) symbol.name = "unknown";
    });
  }

  uint64_t& take_register(ByteReader& input) {
    const std::array all = {&vcpu_.ip,
                            &vcpu_.cr0,
                            &vcpu_.cr3,
                            &vcpu_.cr4,
                            &vcpu_.gs_base,
                            &vcpu_.gdt_base,
                            &vcpu_.idt_base,
                            &vcpu_.registers[guest::VcpuState::Sp],
                            &vcpu_.registers[guest::VcpuState::Bp]};
    const uint8_t choice = input.u8();
    vcpu_.privilege = (choice & 0x80) != 0 ? 3 : 0;
    vcpu_.code_is_64_bit = (choice & 0x40) == 0;
    vcpu_.long_mode = (choice & 0x60) != 0x60;
    return *all[choice % 32 % all.size()];
  }

  void search() {
    const auto open = [&](const guest::KernelClue& clue) {
      std::shared_ptr<const guest::LinuxKernel> kernel;
      attempt([&] { kernel = guest::LinuxKernel::open(ram_, clue); });
      if (!kernel) return true;
      guest::append_kallsyms(kernel->symbols.unpack(), kernel->word_size, {}, true, found);
      guest::kernel_runs(*kernel);
      guest::ram_seen_by(*kernel, GuestPhysical(uint64_t{1} << 32));
      guest::count_nodes_in_place(*kernel);
      return false;
    };
    guest::follow_trampolines(*ram_, open);
    guest::search_for_kernels(*ram_, open);
  }

  void walk() {
    if (!plans_.tasks) plans_.tasks = guest::open_task_reader(kernel_, *this, diagnostics_, this);
    for (const guest::GuestUnwind method : {guest::GuestUnwind::Auto, guest::GuestUnwind::Scan}) {
      plans_.stacks = std::make_shared<guest::GuestUnwindPlan>(ram_, kernel_, watch_.modules(),
                                                               method, plans_.stacks.get());
      for (guest::GuestStackWalker& walker : walkers_) {
        guest::GuestStack stack;
        walker.walk(plans_, vcpu_, kMaxFrames, stack);
        insist(stack.kernel.size() + stack.user.size() <= kMaxFrames, "a walk keeps to its limit");
        walker.account_for_code(++now_ * kSecondNs);
        insist(walker.cgroup_path().size() <= 1024, "a cgroup's path keeps to its limit");
        if (plans_.tasks) guest::copy_sampled_code(*plans_.tasks, now_ * kSecondNs);
      }
    }
  }

  void look_at_waits() {
    if (!plans_.tasks || !plans_.stacks) return;
    guest::read_task_waits(kernel_, watch_.modules(), diagnostics_);
    guest::survey_tasks(kernel_, plans_, {kMaxFrames, 0, true}, ++now_ * kSecondNs, *this,
                        diagnostics_);
    if (!waits_) {
      guest::WaitListener& listener = *this;
      waits_.emplace(kernel_, guest::WaitSettings{kMaxFrames, 512}, listener, diagnostics_);
      waits_->prepare();
    }
    waits_->look(plans_, kSecondNs, ++now_ * kSecondNs, std::chrono::hours(1));
    waits_->finish(plans_, now_ * kSecondNs);
  }

  const Places& places_;
  std::shared_ptr<guest::SparseRam> ram_;
  std::shared_ptr<guest::LinuxKernel> kernel_;
  guest::VcpuState vcpu_;
  uint64_t now_ = 0;
  uint64_t mms_ = 0;
  Diagnostics diagnostics_;
  guest::KernelWatch watch_{diagnostics_};
  guest::GuestPlans plans_;
  std::optional<guest::WaitingTasks> waits_;
  std::array<guest::GuestStackWalker, 2> walkers_{guest::GuestStackWalker(),
                                                  guest::GuestStackWalker(512)};
};

}  // namespace

void try_input(Bytes input) {
  static const std::vector<GuestScene> kScenes = guest_scenes();
  static const std::vector<Places> kPlaces = [] {
    std::vector<Places> places;
    places.reserve(kScenes.size());
    for (const GuestScene& scene : kScenes) places.emplace_back(scene.ram);
    return places;
  }();

  ByteReader reader(input);
  const size_t number = reader.u8() % kScenes.size();
  const bool is_whole = reader.at_end();
  Guest guest(kScenes[number], kPlaces[number]);
  for (int round = 0; round == 0 || (round < 3 && !reader.at_end()); ++round) {
    guest.edit(reader);
    guest.read();
  }
  insist(!is_whole || guest.found.find(kScenes[number].landmark) != std::string::npos,
         "a guest without edits is understood");
}

}  // namespace kvmprof
