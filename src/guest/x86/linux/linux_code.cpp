#include "x86/linux/linux_code.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "kvmprof/base/error.h"

#include "x86/linux/orc_search.h"

namespace kvmprof::guest {
namespace {

// For the kernel's text, and for the text or tables of all modules together.
constexpr uint64_t kMaxCopied = uint64_t{128} << 20;

// Judges by the first bytes of some functions from all over the text.
bool has_frame_pointers(const LinuxKernel& kernel) {
  constexpr size_t kFunctionsWanted = 64;
  std::vector<GuestVirtual> functions;
  for (const GuestSymbol& symbol : kernel.symbols) {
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
  GuestVirtual end = kernel.text.end;
  for (const GuestSymbol& symbol : kernel.symbols) {
    if (symbol.address > last) end = std::min(end, symbol.address);
  }
  return {start->value, end.value};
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
    add_modules(modules, nullptr);
    return;
  }
  method_ = earlier->method_;
  entry_code_ = earlier->entry_code_;
  image_ = earlier->image_;
  add_modules(modules, earlier);
}

const LinuxCode::Part* LinuxCode::part_at(GuestVirtual address) const {
  if (image_->text.contains(address)) return image_.get();
  const Extent* const extent = extent_at(address);
  return extent != nullptr ? extent->part.get() : nullptr;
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
