#include "files/code_copier.h"

#include <chrono>

#include "kvmprof/guest/guest_counters.h"

#include "files/elf_excerpt.h"
#include "files/page_cache.h"
#include "memory/recent_pages.h"

namespace kvmprof::guest {
namespace {

constexpr uint64_t kSecondNs = 1'000'000'000;
constexpr uint64_t kNever = UINT64_MAX;
constexpr size_t kMaxWishes = 1 << 14;
constexpr size_t kMaxRememberedWishes = 1 << 18;
// Of a call to copy(), whose caller has other duties.
constexpr std::chrono::seconds kLongestCopying{1};
// Unwinding by instructions reads the function of an address, and few are longer.
constexpr uint64_t kPagesAroundCode = 16;

}  // namespace

CodeCopier::CodeCopier(const LinuxKernel& kernel, const ProgramLayout& layout,
                       CopyListener& listener, Diagnostics& diagnostics)
    : memory_(std::make_shared<MeteredMemory>(kernel.memory)),
      kernel_(kernel),
      layout_(layout),
      listener_(listener),
      diagnostics_(diagnostics) {
  kernel_.memory = memory_;
}

void CodeCopier::wish_for(const Sampled& sample, const NamedVma& code,
                          std::optional<uint64_t> address) {
  const ExecutableVma& vma = code.vma;
  const uint64_t file = code.named.file;
  const bool is_vdso = file != 0 && !vma.file;
  if (code.named.path.empty() || (file != 0 && !is_vdso && !layout_.files.page_cache)) return;
  const auto wish = [&](Subject of_file, Subject of_mm, uint64_t page) {
    add_wish({{file != 0 ? of_file : of_mm, file != 0 ? file : sample.mm_number, page},
              sample.mm,
              vma,
              sample.time});
  };
  wish(Subject::Excerpt, Subject::JitNames, 0);
  if (!address || is_vdso) return;  // the vdso has all of its tables
  const uint64_t place = file != 0 ? *address - vma.range.start + vma.file_offset : *address;
  wish(Subject::FileCode, Subject::GeneratedCode, place / kGuestPageSize);
}

void CodeCopier::add_wish(const Wish& wish) {
  const std::scoped_lock lock(mutex_);
  const Subject subject = get<Subject>(wish.key);
  std::deque<Wish>& queue = subject == Subject::Excerpt || subject == Subject::JitNames
                                ? wishes_for_names_
                                : wishes_for_code_;
  if (not_before_.size() >= kMaxRememberedWishes) not_before_.clear();
  uint64_t& not_before = not_before_[wish.key];
  // A JIT map that is not looked at would leave stale names. Its wishes are few, and soon overdue.
  const bool has_room = queue.size() < kMaxWishes || subject == Subject::JitNames;
  if (wish.time < not_before || !has_room) return;
  not_before = kNever;
  queue.push_back(wish);
}

std::optional<uint64_t> CodeCopier::copy(uint64_t now, uint64_t patience) {
  const auto deadline = std::chrono::steady_clock::now() + kLongestCopying;
  busy_until_ = std::max(busy_until_, now);
  std::unique_lock lock(mutex_);
  for (std::deque<Wish>* const queue : {&wishes_for_names_, &wishes_for_code_}) {
    while (!queue->empty()) {
      const Wish wish = queue->front();
      const bool is_overdue = wish.time + patience < now;
      const bool is_busy =
          busy_until_ > now + kSecondNs || std::chrono::steady_clock::now() > deadline;
      if (is_busy && !is_overdue) break;
      queue->pop_front();
      lock.unlock();
      if (is_busy) give_up(wish);
      const bool is_settled = !is_busy && meet(wish);
      pay_for(memory_->take_bytes_read());
      lock.lock();
      // Names are wanted at once, and instructions seldom change.
      if (!is_settled) not_before_[wish.key] = queue == &wishes_for_names_ ? 0 : now + kSecondNs;
    }
  }
  return oldest_wish();
}

std::optional<uint64_t> CodeCopier::oldest_wish() const {
  const auto first = [](const std::deque<Wish>& queue) {
    return queue.empty() ? kNever : queue.front().time;
  };
  const uint64_t time = std::min(first(wishes_for_names_), first(wishes_for_code_));
  return time == kNever ? std::nullopt : std::optional(time);
}

bool CodeCopier::meet(const Wish& wish) {
  const auto [subject, owner, page] = wish.key;
  if (copied_ >= kMaxCopiedPerGuest && subject != Subject::JitNames) return true;
  switch (subject) {
    case Subject::Excerpt:
      return files_.contains(owner) || copy_excerpt(owner, wish);
    case Subject::FileCode:
      return copy_file_code(owner, page, wish.vma);
    case Subject::JitNames:
      copy_jit_names(owner, wish);
      break;
    case Subject::GeneratedCode:
      copy_generated_code(owner, page, wish);
      break;
  }
  return false;
}

void CodeCopier::give_up(const Wish& wish) {
  diagnostics_.count(kGuestFilesLate);
  const auto [subject, owner, page] = wish.key;
  if (subject == Subject::JitNames) withdraw_jit_names(owner, wish.time);
}

bool CodeCopier::copy_excerpt(uint64_t file, const Wish& wish) {
  uint64_t allowance = kMaxReadPerFile;
  bool has_first_page = false;
  const std::optional<ElfExcerpt> excerpt = ElfExcerpt::make([&](AddressRange offsets) {
    if (offsets.size() > allowance) {
      diagnostics_.count(kGuestFileTooLarge, kMaxReadPerFile >> 20);
      return FilePart();
    }
    // Many small reads must run out of it too.
    allowance -= std::min(allowance, std::max(offsets.size(), kGuestPageSize));
    FilePart part =
        wish.vma.file ? read_file(*wish.vma.file, offsets) : read_vdso(wish.mm.vdso_image, offsets);
    has_first_page |= offsets.start == 0 && part.is_whole();
    return part;
  });
  if (excerpt && may_keep(excerpt->image.size())) {
    files_[file].has_all_unwind_tables = excerpt->has_all_unwind_tables;
    listener_.add_excerpt(file, excerpt->image);
  }
  return has_first_page;
}

// Where there are tables, code only shows whether a return address follows a call.
bool CodeCopier::copy_file_code(uint64_t file, uint64_t page, const ExecutableVma& vma) {
  const auto known = files_.find(file);
  if (known == files_.end() || !vma.file) return false;
  const OpenFile& open = *vma.file;
  auto& [has_all_unwind_tables, pages] = known->second;
  const uint64_t reach = has_all_unwind_tables ? 0 : kPagesAroundCode;
  const AddressRange around{page - std::min(page, std::max<uint64_t>(reach, 1)), page + reach + 1};
  const uint64_t code_start = vma.file_offset / kGuestPageSize;
  const uint64_t limit = std::min(around.end, code_start + (vma.range.size() / kGuestPageSize));
  for (uint64_t first = std::max(around.start, code_start), end = 0; first < limit;
       first = end + 1) {
    for (end = first; end < limit && !pages.contains(end);) ++end;
    const FilePart part =
        read_file(open, {first * kGuestPageSize, std::min(end * kGuestPageSize, open.size)});
    for (const AddressRange run : part.runs) {
      if (!may_keep(run.size())) return true;
      listener_.add_file_code(file, FileOffset((first * kGuestPageSize) + run.start),
                              part.at(run.start, run.size()));
      for (uint64_t at = run.start; at < run.end; at += kGuestPageSize)
        pages.insert(first + (at / kGuestPageSize));
    }
  }
  return pages.contains(page);
}

void CodeCopier::copy_jit_names(uint64_t mm, const Wish& wish) {
  if (jit_maps_.size() == kMaxJitMaps && !jit_maps_.contains(mm)) {
    // The lowest number is that of the oldest process.
    withdraw_jit_names(jit_maps_.begin()->first, wish.time);
  }
  const JitMapReader::News news = jit_maps_[mm].read(kernel_, layout_, wish.mm);
  // Without the later lines, the earlier ones could name code that has been replaced.
  const bool is_lost = news.is_lost || (!news.lines.empty() && !may_keep(news.lines.size()));
  if (news.is_lost) diagnostics_.count(kGuestJitMapLost, JitMapReader::kMaxSize >> 20);
  pay_for(news.missing_size);
  if (is_lost || news.replaces || !news.lines.empty()) {
    listener_.add_jit_names(mm, is_lost ? std::string_view() : news.lines, is_lost || news.replaces,
                            wish.time);
  }
}

// Names hold only while their map is followed. A later sample starts again from its first line.
void CodeCopier::withdraw_jit_names(uint64_t mm, uint64_t time) {
  const auto followed = jit_maps_.extract(mm);
  if (followed && followed.mapped().has_given_names()) listener_.add_jit_names(mm, {}, true, time);
}

// With the pages on either side, into which the function may reach.
void CodeCopier::copy_generated_code(uint64_t mm, uint64_t page, const Wish& wish) {
  const RecentPages memory(*kernel_.memory, SIZE_MAX);
  const auto read_page = [&](uint64_t number) {
    const uint64_t address = number * kGuestPageSize;
    const auto place = wish.vma.range.contains(address)
                           ? translate(memory, wish.mm.tables, GuestVirtual(address))
                           : std::nullopt;
    ByteBuffer bytes(kGuestPageSize);
    const bool has = place && place->executable && memory_->read(place->address, bytes);
    return has ? bytes : ByteBuffer();
  };
  const ByteBuffer middle = read_page(page);
  if (middle.empty()) return;
  ByteBuffer code = read_page(page - 1);
  const uint64_t start = (page * kGuestPageSize) - code.size();
  ByteWriter(code).bytes(middle);
  ByteWriter(code).bytes(read_page(page + 1));

  // The page tables may have gone to another process meanwhile.
  StructReader reader(*kernel_.memory, kernel_);
  if (reader.value(wish.mm.address, layout_.vmas.mm.id) != wish.mm.id) return;
  if (generated_hashes_.size() >= kMaxRememberedWishes) generated_hashes_.clear();
  const size_t hash = std::hash<std::string_view>()(as_text(code));
  // A compiler that never rests must leave room for files.
  if (copied_ > kMaxCopiedPerGuest / 2 || std::exchange(generated_hashes_[wish.key], hash) == hash)
    return;
  if (may_keep(code.size())) listener_.add_generated_code(mm, start, code, wish.time);
}

FilePart CodeCopier::read_file(const OpenFile& open, AddressRange offsets) {
  if (offsets.empty() || offsets.end > open.size) return {};
  FilePart part = read_cached_file(kernel_, layout_.files, open.inode, offsets);
  pay_for(part.missing_size());
  StructReader reader(*kernel_.memory, kernel_);
  return open.still_has_its_inode(reader, layout_.files) ? std::move(part) : FilePart();
}

FilePart CodeCopier::read_vdso(GuestVirtual image, AddressRange offsets) {
  StructReader reader(*kernel_.memory, kernel_);
  if (offsets.empty() || offsets.end > reader.value(image, layout_.vmas.vdso.size)) return {};
  FilePart part{.bytes = ByteBuffer(offsets.size()), .runs = {{0, offsets.size()}}};
  reader.read(reader.pointer(image, layout_.vmas.vdso.data) + offsets.start, part.bytes);
  return reader.ok() ? std::move(part) : FilePart();
}

// For what was read, and for holes, which take no read but as much time and memory.
void CodeCopier::pay_for(uint64_t size) { busy_until_ += size * kSecondNs / kMaxReadPerSecond; }

bool CodeCopier::may_keep(size_t size) {
  copied_ += size;
  if (copied_ < kMaxCopiedPerGuest) return true;
  diagnostics_.count(kGuestFilesAtLimit, kMaxCopiedPerGuest >> 20);
  return false;
}

}  // namespace kvmprof::guest
