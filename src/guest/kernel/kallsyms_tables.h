// The compressed symbol tables in a kernel's image. Positions count from the start of `image`, a
// copy of the part that holds them, which starts at a page boundary.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "kvmprof/guest/kernel/linux_kernel.h"

namespace kvmprof::guest {

constexpr uint32_t kMaxKernelSymbols = 1 << 20;
// Real tables have about a thousand bytes.
constexpr size_t kMaxTokenTableSize = 8192;
constexpr size_t kTokenIndexSize = 512;
// How far from the token table the other tables can lie.
constexpr uint64_t kKallsymsBeforeTokens = 16 << 20;
constexpr uint64_t kKallsymsAfterTokens = 5 << 20;

// Whether so many bytes could come from the middle of the table of offsets.
constexpr size_t kOffsetsSample = 32;
bool looks_like_offsets(Bytes sample);

// A name is a string of token numbers.
struct KallsymsTokens {
  static std::optional<KallsymsTokens> read(Bytes image, size_t table, size_t index);
  // For a table whose index is not known: that follows its last token.
  static std::optional<KallsymsTokens> read(Bytes image, size_t table);
  // Where tables start, by the run of digits that each has.
  static std::vector<size_t> find(Bytes image);

  size_t table = 0;
  size_t index = 0;
  std::array<std::string_view, 256> texts;
};

// Where the addresses may be: as an array of them, or of 32-bit offsets.
struct KallsymsAddresses {
  size_t array = 0;
  std::optional<size_t> base;  // of kallsyms_relative_base
};

struct KallsymsTables {
  // Finds the other tables by their shape. Gives nothing when `image` does not have all the names.
  static std::optional<KallsymsTables> around(Bytes image, const KallsymsTokens& tokens,
                                              size_t word_size);
  // How far ahead of the token table the names seem to begin, by their markers, or zero. The
  // last few names come on top of that.
  static size_t reach_of_names(Bytes image, const KallsymsTokens& tokens);
  // The same tables of so many `symbols` in a larger copy, which has `moved` for its tokens.
  KallsymsTables in_copy_with(const KallsymsTokens& moved, size_t symbols, size_t word_size) const;

  KallsymsTokens tokens;
  size_t count = 0;  // of kallsyms_num_syms
  size_t names = 0;
  std::vector<KallsymsAddresses> addresses;
};

// Tries each place and encoding of the addresses, and takes the one by which they are sorted and
// the kernel's text lies just ahead of the tables. Throws Error.
PackedSymbols decode_kallsyms(Bytes image, GuestVirtual image_address, size_t word_size,
                              const KallsymsTables& tables);

}  // namespace kvmprof::guest
