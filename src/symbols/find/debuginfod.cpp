#include "kvmprof/symbols/find/debuginfod.h"

#include <elfutils/debuginfod.h>

#include <cstdlib>

#include "kvmprof/base/os/shared_library.h"

namespace kvmprof::symbols {
namespace {

bool has_servers() {
  const char* const urls = std::getenv(DEBUGINFOD_URLS_ENV_VAR);
  return urls != nullptr && *urls != '\0';
}

// Linking to the library would load curl and its thirty libraries at every start.
SharedLibrary library() { return SharedLibrary("libdebuginfod.so.1"); }

debuginfod_client* begin_client() {
  if (!library().is_loaded()) return nullptr;
  return library().function<decltype(debuginfod_begin)>("debuginfod_begin")();
}

void end_client(debuginfod_client* client) {
  library().function<decltype(debuginfod_end)>("debuginfod_end")(client);
}

using Client = CHandle<debuginfod_client, end_client>;

}  // namespace

UniqueFd fetch_from_debuginfod(const BuildId& id, ServedFile kind) {
  if (id.empty() || !has_servers()) return {};
  const Client client(begin_client());
  if (!client) return {};
  auto* const find = library().function<decltype(debuginfod_find_debuginfo)>(
      kind == ServedFile::Debug ? "debuginfod_find_debuginfo" : "debuginfod_find_executable");
  const int fd = find(client.get(), reinterpret_cast<const unsigned char*>(id.bytes().data()),
                      static_cast<int>(id.bytes().size()), nullptr);
  return fd >= 0 ? UniqueFd(fd) : UniqueFd();
}

std::string_view debuginfod_obstacle() {
  if (!has_servers() || Client(begin_client())) return {};
  return "libdebuginfod.so.1 cannot be loaded; install it, or unset DEBUGINFOD_URLS";
}

}  // namespace kvmprof::symbols
