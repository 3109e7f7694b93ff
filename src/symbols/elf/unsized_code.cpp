#include "elf/unsized_code.h"

#include <algorithm>
#include <utility>

#include "x86/routine_end.h"

namespace kvmprof::symbols {

UnsizedCode::UnsizedCode(const ElfFile& file, const CodeReader& read_code, Names names,
                         std::vector<uint64_t> marks)
    : file_(file),
      read_code_(read_code),
      names_(names),
      marks_(std::move(marks)),
      search_table_([&file] {
        const ElfSection* const table = file.section(".eh_frame_hdr");
        return UnwindSearchTable(file.contents(".eh_frame_hdr"),
                                 table != nullptr ? table->address : ElfAddress());
      }) {
  std::ranges::sort(marks_);
}

// The C runtime's labels are in nearly every program, and the search table spares reading all
// entries for them.
uint64_t UnsizedCode::next_unwind_entry(uint64_t address) const {
  if (names_ == Names::OfAllFunctions && search_table_.get().size() > 0) {
    return search_table_.get().next_start(address).value_or(UINT64_MAX);
  }
  return functions_.get().next_start(ElfAddress(address)).value_or(ElfAddress(UINT64_MAX)).value;
}

uint64_t UnsizedCode::end_of(AddressRange room) {
  const uint64_t next_entry = next_unwind_entry(room.start);
  room.end = std::min(room.end, next_entry);
  const auto follow_code = [&] {
    return x86::find_routine_end(file_.machine(), read_code_, room, instructions_left_);
  };
  if (names_ == Names::OfSomeFunctions) {
    if (const auto end = functions_.get().end_of(ElfAddress(room.start))) {
      room.end = std::min(room.end, end->value);
    } else if (const auto followed = follow_code()) {
      return *followed;
    } else if (next_entry != room.end || file_.is_excerpt()) {
      // Nothing tells its end. An excerpt's unwind table may have holes.
      return room.start;
    }
  }
  // A mark that the code runs across is a second way into the same routine.
  auto mark = std::ranges::upper_bound(marks_, room.start);
  if (mark == marks_.end() || *mark >= room.end) return room.end;
  mark = std::ranges::lower_bound(mark, marks_.end(), follow_code().value_or(room.start));
  return mark != marks_.end() ? std::min(room.end, *mark) : room.end;
}

}  // namespace kvmprof::symbols
