#pragma once

#include <string>

namespace kvmprof::inline base {

// A library that few runs need, and that would cost each of them time and memory if it were linked.
// The symbols stay private. Nothing is unloaded, since libraries keep what they have allocated.
class SharedLibrary {
 public:
  explicit SharedLibrary(const char* name);

  bool is_loaded() const { return handle_ != nullptr; }
  // Throws Error when the library, or that function of it, is missing.
  template <typename Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  std::string name_;
  void* handle_;
};

}  // namespace kvmprof::inline base
