#include "kvmprof/analysis/details/access_words.h"

#include <array>
#include <vector>

#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
namespace {

using AccessWords = std::vector<std::string>;

// Levels and TLBs both start with a bit for "not available", one for a hit and one for a miss.
constexpr uint64_t kHitBit = 2;
constexpr uint64_t kMissBit = 4;

constexpr uint64_t bit_field(uint64_t word, int first, int count) {
  return word >> first & ((uint64_t{1} << count) - 1);
}

// `names` go by bit, the lowest first.
AccessWords words_for_bits(uint64_t bits, std::initializer_list<std::string_view> names) {
  AccessWords words;
  for (const std::string_view name : names) {
    if ((bits & 1) != 0 && !name.empty()) words.emplace_back(name);
    bits >>= 1;
  }
  return words;
}

std::string any_of_words(const AccessWords& words) {
  return words.empty() ? "N/A" : join(words, " or ");
}

std::string outcome_of(uint64_t bits) {
  return std::string((bits & kHitBit) != 0 ? " hit" : "") + ((bits & kMissBit) != 0 ? " miss" : "");
}

std::string numbered_level(uint64_t number) {
  constexpr uint64_t kFirstNamed = 8;
  constexpr auto kNames = std::to_array<std::string_view>(
      {"Uncached", "CXL", "I/O", "Any cache", "LFB/MAB", "RAM", "PMEM", "N/A"});
  return number < kFirstNamed ? fmt::format("L{}", number)
                              : std::string(kNames[number - kFirstNamed]);
}

}  // namespace

std::string describe_operation(uint64_t data_source) {
  const AccessWords words = words_for_bits(data_source, {"N/A", "LOAD", "STORE", "PFETCH", "EXEC"});
  return words.empty() ? "No" : words.front();
}

// A kernel may tell the level twice: as one of the old bits, and as a number with a distance.
std::string describe_level(uint64_t data_source) {
  constexpr auto kDistances = std::to_array<std::string_view>(
      {"", "core, same node ", "node, same socket ", "socket, same board ", "board "});
  const uint64_t bits = bit_field(data_source, 5, 14);
  const uint64_t hops = bit_field(data_source, 43, 3);
  AccessWords words = words_for_bits(
      hops == 0 ? bits : 0,
      {"N/A", "", "", "L1", "LFB/MAB", "L2", "L3", "Local RAM", "Remote RAM (1 hop)",
       "Remote RAM (2 hops)", "Remote Cache (1 hop)", "Remote Cache (2 hops)", "I/O", "Uncached"});
  if (const uint64_t number = bit_field(data_source, 33, 4))
    words.push_back(numbered_level(number));
  return fmt::format("{}{}{}{}", bit_field(data_source, 37, 1) != 0 ? "Remote " : "",
                     hops < kDistances.size() ? kDistances[hops] : "", any_of_words(words),
                     outcome_of(bits));
}

std::string describe_snoop(uint64_t data_source) {
  const uint64_t bits = bit_field(data_source, 19, 5) | bit_field(data_source, 38, 2) << 5;
  return any_of_words(words_for_bits(bits, {"N/A", "None", "Hit", "Miss", "HitM", "Fwd", "Peer"}));
}

std::string describe_tlb(uint64_t data_source) {
  const uint64_t bits = bit_field(data_source, 26, 7);
  return any_of_words(words_for_bits(bits, {"N/A", "", "", "L1", "L2", "Walker", "Fault"})) +
         outcome_of(bits);
}

std::string describe_lock(uint64_t data_source) {
  const AccessWords words = words_for_bits(bit_field(data_source, 24, 2), {"N/A", "Yes"});
  return words.empty() ? "No" : words.front();
}

std::string describe_blocking(uint64_t data_source) {
  const uint64_t bits = bit_field(data_source, 40, 3);
  if (bits == 0 || (bits & 1) != 0) return " N/A";
  return join(words_for_bits(bits, {"", " Data", " Addr"}), "");
}

// perf takes a unit only for two or more of it.
std::string describe_page_size(uint64_t bytes) {
  if (bytes == 0) return "N/A";
  std::string_view units = "BKMG";
  for (; bytes >= 2048 && units.size() > 1; bytes /= 1024) units.remove_prefix(1);
  return fmt::format("{}{}", bytes, units.front());
}

}  // namespace kvmprof::analysis
