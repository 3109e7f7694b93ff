// Structures to bytes and back, from one list of their fields.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kvmprof/base/build_id.h"
#include "kvmprof/base/bytes.h"

namespace kvmprof::perfdata {

// Specialised for each structure, as `[](auto& io, auto& it) { io(it.first, it.second); }`.
template <typename T>
constexpr auto kFields = nullptr;

// Both dialects have a u32 count in front of a list.
enum class Dialect : uint8_t {
  // Strings end in NUL and are padded to 64 bytes. Structures are their bare fields.
  PerfHeader,
  // Long strings are compressed. Structures begin with their size, so that they can grow.
  Extension,
};

template <typename T>
concept Scalar = std::integral<T> || std::is_enum_v<T>;

class FieldWriter {
 public:
  FieldWriter(ByteBuffer& out, Dialect dialect) : out_(out), dialect_(dialect) {}

  void operator()(const auto&... fields) { (put(fields), ...); }

 private:
  void put(const std::string& text);
  void put(const BuildId& id);

  template <Scalar T>
  void put(const T& value) {
    out_.bytes(bytes_of(value));
  }

  template <typename T>
  void put(const std::vector<T>& items) {
    out_.u32(static_cast<uint32_t>(items.size()));
    for (const T& item : items) put(item);
  }

  template <typename T>
  void put(const std::optional<T>& item) {
    put(item.has_value());
    if (item) put(*item);
  }

  template <typename T>
  void put(const T& structure) {
    if (dialect_ == Dialect::PerfHeader) return kFields<T>(*this, structure);
    out_.u32(0);
    const size_t start = out_.size();
    kFields<T>(*this, structure);
    out_.patch(start - sizeof(uint32_t), static_cast<uint32_t>(out_.size() - start));
  }

  ByteWriter out_;
  Dialect dialect_;
};

// Damage fails the ByteReader.
class FieldReader {
 public:
  // With `text_size`, strings are not expanded: it grows by what the compressed ones would take.
  FieldReader(ByteReader& in, Dialect dialect, uint64_t* text_size = nullptr)
      : in_(in), dialect_(dialect), text_size_(text_size) {}

  // Fields that an older writer of extensions did not have keep their values.
  void operator()(auto&... fields) {
    ((dialect_ == Dialect::Extension && in_.at_end() ? void() : get(fields)), ...);
  }

 private:
  void get(std::string& text);
  void get(BuildId& id);

  template <Scalar T>
  void get(T& value) {
    value = static_cast<T>(in_.word(sizeof(T)));
  }

  template <typename T>
  void get(std::vector<T>& items) {
    items.clear();
    for (uint32_t left = in_.u32(); left > 0 && in_.ok(); --left) get(items.emplace_back());
  }

  template <typename T>
  void get(std::optional<T>& item) {
    if (in_.u8() != 0) get(item.emplace());
  }

  template <typename T>
  void get(T& structure) {
    if (dialect_ == Dialect::PerfHeader) return kFields<T>(*this, structure);
    ByteReader inside = in_.take(in_.u32());
    FieldReader fields(inside, dialect_, text_size_);
    kFields<T>(fields, structure);
    if (!inside.ok()) in_.fail();
  }

  ByteReader& in_;
  Dialect dialect_;
  uint64_t* text_size_;
};

}  // namespace kvmprof::perfdata
