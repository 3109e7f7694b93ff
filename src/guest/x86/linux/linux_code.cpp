#include "x86/linux/linux_code.h"

#include <algorithm>
#include <cstdlib>

#include "memory/scratch_bytes.h"

namespace kvmprof::guest {
namespace {

constexpr uint64_t kSlot = unwind::OrcTable::kAddressSize;
// Ten times what a distribution's kernel has.
constexpr uint64_t kMaxRows = uint64_t{1} << 22;
constexpr uint64_t kMaxSearchedSize = uint64_t{256} << 20;
// Less than the addresses of the smallest kernel take.
constexpr uint64_t kSearchStep = uint64_t{64} << 10;
constexpr int kMaxCandidates = 8;

// Reads the words of the kernel's image as ORC's addresses, a page at a time.
class RelativeAddresses {
 public:
  explicit RelativeAddresses(const LinuxKernel& kernel) : kernel_(kernel), page_(kGuestPageSize) {}

  // The slots around `slot` whose targets rise and lie in the image.
  Range<GuestVirtual> run_around(GuestVirtual slot) {
    Range<GuestVirtual> run{slot, slot + kSlot};
    const auto may_grow = [&] { return run.size() < kMaxRows * kSlot; };
    while (may_grow() && rises_after(run.end - kSlot)) run.end = run.end + kSlot;
    while (may_grow() && rises_after(run.start - kSlot)) run.start = run.start - kSlot;
    return run;
  }

 private:
  bool rises_after(GuestVirtual slot) {
    const std::optional<GuestVirtual> first = target_of(slot);
    return first && first <= target_of(slot + kSlot);
  }

  std::optional<GuestVirtual> target_of(GuestVirtual slot) {
    const GuestVirtual page_start(align_down(slot.value, kGuestPageSize));
    if (page_start != page_start_) {
      page_start_ = page_start;
      is_mapped_ = kernel_.read(page_start, page_);
    }
    if (!is_mapped_) return std::nullopt;
    const int64_t distance = ByteReader(page_, std::endian::little).at(slot - page_start).i32();
    const GuestVirtual target = slot + static_cast<uint64_t>(distance);
    // A small number, such as zero, points at its own neighbourhood, which is no code.
    const bool is_far = std::abs(distance) > INT16_MAX;
    return is_far && target - kernel_.text.start < kMaxSearchedSize ? std::optional(target)
                                                                    : std::nullopt;
  }

  const LinuxKernel& kernel_;
  ByteBuffer page_;
  GuestVirtual page_start_;
  bool is_mapped_ = false;
};

// Probes the format if none is given.
std::optional<unwind::OrcTable> read_orc(const LinuxKernel& kernel, const OrcLocation& location,
                                         std::optional<unwind::OrcFormat> format) {
  if (location.count == 0 || location.count > kMaxRows) return std::nullopt;
  ScratchBytes addresses(location.count * kSlot);
  ScratchBytes rows(location.count * unwind::OrcTable::kRowSize);
  if (!kernel.read(location.addresses, addresses.bytes()) ||
      !kernel.read(location.rows, rows.bytes())) {
    return std::nullopt;
  }
  if (!format) format = unwind::probe_orc_format(rows.bytes());
  if (!format) return std::nullopt;
  return unwind::OrcTable(*format, location.addresses.value,
                          kernel.deduplicate(std::move(addresses).share()),
                          kernel.deduplicate(std::move(rows).share()));
}

// Without CONFIG_KALLSYMS_ALL nothing names the tables, which lie between the text and the init
// text: a long run of rising addresses, and right after it as many rows.
std::optional<unwind::OrcTable> search_orc(const LinuxKernel& kernel) {
  const GuestVirtual end = std::min(kernel.address_of("_sinittext").value_or(GuestVirtual()),
                                    kernel.text.start + kMaxSearchedSize);
  RelativeAddresses addresses(kernel);
  int candidates = 0;
  for (GuestVirtual slot(align_up(kernel.text.end.value, kSearchStep));
       kernel.text.end <= slot && slot < end && candidates < kMaxCandidates;) {
    const Range<GuestVirtual> run = addresses.run_around(slot);
    slot = GuestVirtual(align_up(run.end.value, kSearchStep));
    if (run.size() < kSearchStep) continue;
    ++candidates;
    // Old kernels align the rows to their size.
    for (const uint64_t padding : {0U, 2U, 4U}) {
      const OrcLocation location{run.start, run.end + padding, run.size() / kSlot};
      if (std::optional<unwind::OrcTable> table = read_orc(kernel, location, std::nullopt))
        return table;
    }
  }
  return std::nullopt;
}

// Found by its symbols, or else by its looks. Nothing for a kernel that was built without ORC.
std::optional<unwind::OrcTable> read_kernel_orc(const LinuxKernel& kernel) {
  if (kernel.word_size != 8) return std::nullopt;
  const std::optional<GuestVirtual> start = kernel.address_of("__start_orc_unwind_ip");
  const std::optional<GuestVirtual> stop = kernel.address_of("__stop_orc_unwind_ip");
  const std::optional<GuestVirtual> rows = kernel.address_of("__start_orc_unwind");
  if (!start || !stop || !rows) return search_orc(kernel);
  return read_orc(kernel, {*start, *rows, (*stop - *start) / kSlot}, std::nullopt);
}

// For the kernel's text, and for the text or tables of all modules together.
constexpr uint64_t kMaxCopied = uint64_t{128} << 20;

// Judges by the first bytes of some functions from all over the text.
bool has_frame_pointers(const LinuxKernel& kernel) {
  constexpr size_t kFunctionsWanted = 64;
  std::vector<GuestVirtual> functions;
  for (size_t i = 0; i < kernel.symbols.size(); ++i) {
    const PackedSymbols::Entry symbol = kernel.symbols[i];
    const bool is_padding = symbol.name.starts_with("__pfx_") || symbol.name.starts_with("__cfi_");
    if (kernel.text.contains(symbol.address) && !is_padding && !symbol.name.ends_with(".cold")) {
      functions.push_back(symbol.address);
    }
  }
  const std::string_view set_bp = kernel.word_size == 8 ? "\x48\x89\xe5" : "\x89\xe5";
  int balance = 0;
  for (size_t i = 0; i < functions.size(); i += 1 + (functions.size() / kFunctionsWanted)) {
    std::array<std::byte, 40> code{};
    if (!kernel.read(functions[i], code)) continue;
    balance += as_text(code).find(set_bp) != std::string_view::npos ? 1 : -1;
  }
  return balance > 0;
}

// From the first of `labels` to the symbol that follows the last one that the kernel has.
AddressRange extent_of(const LinuxKernel& kernel, std::span<const std::string_view> labels) {
  const std::optional<GuestVirtual> start = kernel.address_of(labels.front());
  if (!start) return {};
  GuestVirtual last = *start;
  for (const std::string_view label : labels) {
    last = std::max(last, kernel.address_of(label).value_or(last));
  }
  const size_t next = kernel.symbols.count_up_to(last);
  const GuestVirtual end =
      next < kernel.symbols.size() ? kernel.symbols[next].address : kernel.text.end;
  return {start->value, std::min(end, kernel.text.end).value};
}

AddressRange between(const LinuxKernel& kernel, std::string_view first, std::string_view second) {
  const std::optional<GuestVirtual> start = kernel.address_of(first);
  const std::optional<GuestVirtual> end = kernel.address_of(second);
  return start && end ? AddressRange{start->value, end->value} : AddressRange{};
}

unwind::LinuxEntryCode find_entry_code(const LinuxKernel& kernel) {
  constexpr auto kSyscallLabels =
      std::to_array<std::string_view>({"entry_SYSCALL_64", "entry_SYSCALL_64_after_hwframe",
                                       "syscall_return_via_sysret", "entry_SYSRETQ_unsafe_stack"});
  return {.all = between(kernel, "__entry_text_start", "__entry_text_end"),
          .syscall = extent_of(kernel, kSyscallLabels),
          .boot = between(kernel, "_sinittext", "_einittext")};
}

ByteBuffer copy_text(const LinuxKernel& kernel, Range<GuestVirtual> text) {
  ByteBuffer copy(text.size() <= kMaxCopied ? text.size() : 0);
  return kernel.read(text.start, copy) ? std::move(copy) : ByteBuffer();
}

}  // namespace

LinuxCode::LinuxCode(std::shared_ptr<const LinuxKernel> kernel, const GuestModules& modules,
                     GuestUnwind choice, const LinuxCode* earlier)
    : kernel_(std::move(kernel)), choice_(choice), method_(choice) {
  if (earlier == nullptr || earlier->kernel_ != kernel_ || earlier->choice_ != choice) {
    read_kernel();
    earlier = nullptr;
  } else {
    method_ = earlier->method_;
    entry_code_ = earlier->entry_code_;
    image_ = earlier->image_;
  }
  add_modules(modules, earlier);
}

const LinuxCode::Part* LinuxCode::part_at(GuestVirtual address) const {
  if (image_->text.contains(address)) return image_.get();
  const Extent* const extent = extent_at(address);
  return extent != nullptr ? extent->part.get() : nullptr;
}

std::optional<GuestVirtual> LinuxCode::function_start(GuestVirtual address) const {
  const Part* const part = part_at(address);
  if (part == nullptr || !part->text.contains(address)) return std::nullopt;
  const auto start_of = [&](const auto& symbol) {
    const bool is_cold = symbol.name.find(".cold") != std::string_view::npos;
    return part->text.contains(symbol.address) && !is_cold ? std::optional(symbol.address)
                                                           : std::nullopt;
  };
  if (part->module) {
    // A module's symbols are in no order.
    const GuestSymbol* last = nullptr;
    for (const GuestSymbol& symbol : part->module->symbols) {
      if (symbol.address <= address && (last == nullptr || symbol.address > last->address))
        last = &symbol;
    }
    return last != nullptr ? start_of(*last) : std::nullopt;
  }
  const size_t below = kernel_->symbols.count_up_to(address);
  return below > 0 ? start_of(kernel_->symbols[below - 1]) : std::nullopt;
}

void LinuxCode::read_kernel() {
  Part image{.text = kernel_->text};
  if (choice_ == GuestUnwind::Auto || choice_ == GuestUnwind::Orc) {
    image.orc = read_kernel_orc(*kernel_);
  }
  if (image.orc) {
    method_ = GuestUnwind::Orc;
  } else if (choice_ == GuestUnwind::Orc) {
    fail("the guest's kernel has no ORC tables; use --guest-unwind auto");
  } else if (choice_ == GuestUnwind::Auto) {
    method_ = has_frame_pointers(*kernel_) ? GuestUnwind::FramePointers : GuestUnwind::Scan;
  }
  if (method_ == GuestUnwind::Scan) image.copy = copy_text(*kernel_, image.text);
  image_ = std::make_shared<const Part>(std::move(image));
  entry_code_ = find_entry_code(*kernel_);
}

void LinuxCode::add_modules(const GuestModules& modules, const LinuxCode* earlier) {
  uint64_t allowance = kMaxCopied;
  for (const std::shared_ptr<const GuestModule>& module : modules) {
    const uint64_t size = method_ == GuestUnwind::Scan
                              ? module->text.size()
                              : std::min(module->orc.count, kMaxCopied) *
                                    (unwind::OrcTable::kAddressSize + unwind::OrcTable::kRowSize);
    const bool fits = size <= allowance;
    if (fits) allowance -= size;
    const Extent* const known =
        earlier != nullptr ? earlier->extent_at(module->text.start) : nullptr;
    const std::shared_ptr<const Part> part =
        known != nullptr && known->part->module == module
            ? known->part
            : std::make_shared<const Part>(read_module(module, fits));
    for (const Range<GuestVirtual> range : {module->text, module->init_text}) {
      if (!range.empty()) modules_.push_back({range, part});
    }
  }
  std::ranges::sort(modules_, {}, [](const Extent& extent) { return extent.range.start; });
}

LinuxCode::Part LinuxCode::read_module(const std::shared_ptr<const GuestModule>& module,
                                       bool with_contents) const {
  Part part{.module = module, .text = module->text};
  if (!with_contents) return part;
  if (image_->orc) part.orc = read_orc(*kernel_, module->orc, image_->orc->format());
  if (method_ == GuestUnwind::Scan) part.copy = copy_text(*kernel_, part.text);
  return part;
}

const LinuxCode::Extent* LinuxCode::extent_at(GuestVirtual address) const {
  const auto after = std::ranges::upper_bound(
      modules_, address, {}, [](const Extent& extent) { return extent.range.start; });
  return after != modules_.begin() && after[-1].range.contains(address) ? &after[-1] : nullptr;
}

}  // namespace kvmprof::guest
