#include "kvmprof/symbols/find/debuginfod.h"

#include <elfutils/debuginfod.h>

#include <cstdlib>
#include <mutex>
#include <vector>

#include "kvmprof/base/os/shared_library.h"
#include "kvmprof/base/os/stop_request.h"

namespace kvmprof::symbols {
namespace {

// A client keeps its connections open, but serves one thread at a time. So a request takes an idle
// client, and makes a new one only while all are busy.
class DebuginfodClients {
 public:
  std::optional<UniqueFd> fetch(const BuildId& id, ServedFile kind) {
    if (!library_.is_loaded() || stop_was_requested()) return std::nullopt;
    auto* const find = library_.function<decltype(debuginfod_find_debuginfo)>(
        kind == ServedFile::Debug ? "debuginfod_find_debuginfo" : "debuginfod_find_executable");
    debuginfod_client* const client = take();
    if (client == nullptr) return std::nullopt;
    library_.function<decltype(debuginfod_set_progressfn)>("debuginfod_set_progressfn")(
        client, [](debuginfod_client*, long, long) { return stop_was_requested() ? 1 : 0; });
    const int fd = find(client, reinterpret_cast<const unsigned char*>(id.bytes().data()),
                        static_cast<int>(id.bytes().size()), nullptr);
    const std::scoped_lock lock(mutex_);
    idle_.push_back(client);
    return fd >= 0 ? UniqueFd(fd) : UniqueFd();
  }

 private:
  debuginfod_client* take() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return library_.function<decltype(debuginfod_begin)>("debuginfod_begin")();
    debuginfod_client* const client = idle_.back();
    idle_.pop_back();
    return client;
  }

  // Linking to the library would load curl and its thirty libraries at every start.
  SharedLibrary library_{"libdebuginfod.so.1"};
  std::mutex mutex_;
  std::vector<debuginfod_client*> idle_;
};

}  // namespace

std::optional<UniqueFd> fetch_from_debuginfod(const BuildId& id, ServedFile kind) {
  const char* const urls = std::getenv(DEBUGINFOD_URLS_ENV_VAR);
  if (id.empty() || urls == nullptr || *urls == '\0') return UniqueFd();
  // Like the library and its variables they belong to the process, and last as long as it does.
  static auto* const kClients = new DebuginfodClients;
  return kClients->fetch(id, kind);
}

}  // namespace kvmprof::symbols
