#include "kvmprof/symbols/find/debuginfod.h"

#include <elfutils/debuginfod.h>

#include <cstdlib>

#include "kvmprof/base/os/shared_library.h"

namespace kvmprof::symbols {

std::optional<UniqueFd> fetch_from_debuginfod(const BuildId& id, ServedFile kind) {
  const char* const urls = std::getenv(DEBUGINFOD_URLS_ENV_VAR);
  if (id.empty() || urls == nullptr || *urls == '\0') return UniqueFd();
  // Linking to the library would load curl and its thirty libraries at every start.
  const SharedLibrary library("libdebuginfod.so.1");
  if (!library.is_loaded()) return std::nullopt;
  const std::unique_ptr<debuginfod_client, decltype(&debuginfod_end)> client(
      library.function<decltype(debuginfod_begin)>("debuginfod_begin")(),
      library.function<decltype(debuginfod_end)>("debuginfod_end"));
  if (!client) return std::nullopt;
  auto* const find = library.function<decltype(debuginfod_find_debuginfo)>(
      kind == ServedFile::Debug ? "debuginfod_find_debuginfo" : "debuginfod_find_executable");
  const int fd = find(client.get(), reinterpret_cast<const unsigned char*>(id.bytes().data()),
                      static_cast<int>(id.bytes().size()), nullptr);
  return fd >= 0 ? UniqueFd(fd) : UniqueFd();
}

}  // namespace kvmprof::symbols
