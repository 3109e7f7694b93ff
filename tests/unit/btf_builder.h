#pragma once

#include <bpf/btf.h>

#include <map>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "kvmprof/base/os/file.h"

namespace kvmprof {

// Writes BTF, and remembers where it put each member.
class BtfBuilder {
 public:
  struct Place {
    uint64_t offset = 0;
    size_t size = 0;
  };

  explicit BtfBuilder(size_t word_size) {
    btf__set_pointer_size(get(), word_size);
    character = btf__add_int(get(), "char", 1, 0);
    integer = btf__add_int(get(), "int", 4, BTF_INT_SIGNED);
    pointer = btf__add_ptr(get(), 0);
  }

  btf* get() const { return btf_.get(); }
  int array(int type, uint32_t count) const { return btf__add_array(get(), integer, type, count); }

  // Without padding.
  int add_struct(const std::string& name, const std::vector<std::pair<std::string, int>>& members) {
    uint32_t size = 0;
    for (const auto& [member, type] : members) {
      places[fmt::format("{}.{}", name, member)] = {size, size_of(type)};
      size += size_of(type);
    }
    places[name] = {0, size};
    const int id = btf__add_struct(get(), name.c_str(), size);
    for (const auto& [member, type] : members) {
      const auto bits =
          static_cast<uint32_t>(8 * places.at(fmt::format("{}.{}", name, member)).offset);
      btf__add_field(get(), member.c_str(), type, bits, 0);
    }
    return id;
  }

  void add_enum(const std::vector<const char*>& names) const {
    btf__add_enum(get(), nullptr, 4);
    for (int64_t value = 0; const char* name : names) btf__add_enum_value(get(), name, value++);
  }

  Bytes bytes() const {
    uint32_t size = 0;
    const void* const data = btf__raw_data(get(), &size);
    return {static_cast<const std::byte*>(data), size};
  }

  int character = 0, integer = 0, pointer = 0;
  std::map<std::string, Place> places;

 private:
  uint32_t size_of(int type) const {
    return static_cast<uint32_t>(btf__resolve_size(get(), static_cast<uint32_t>(type)));
  }

  CHandle<btf, btf__free> btf_{btf__new_empty()};
};

}  // namespace kvmprof
