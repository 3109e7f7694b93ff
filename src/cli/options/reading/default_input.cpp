#include "options/reading/default_input.h"

#include <poll.h>
#include <unistd.h>

#include <chrono>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/pipe.h"

#include "messages.h"

namespace kvmprof::cli {
namespace {

// ssh and job runners hand down pipes into which nobody will ever write.
constexpr std::chrono::seconds kLongestWaitForPipe{10};

bool stdin_may_bring_a_recording() {
  // In either byte order.
  constexpr std::string_view kMagic = "PERFILE2";
  constexpr std::string_view kSwappedMagic = "2ELIFREP";
  const std::optional<std::string> start = peek_into_pipe(STDIN_FILENO, kMagic.size());
  return !start ||
         (!start->empty() && (kMagic.starts_with(*start) || kSwappedMagic.starts_with(*start)));
}

}  // namespace

std::string default_input(const Context& context) {
  const std::string& file = context.default_file;
  if ((context.kvm && context.kvm->names_file) || !is_pipe(STDIN_FILENO)) return file;
  if (path_exists(file)) {
    if (stdin_may_bring_a_recording()) {
      context.messages.note(
          "reading {0}, not the pipe on standard input; -i - reads the pipe, and -i {0} the file "
          "without this note",
          file);
    }
    return file;
  }
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN, .revents = 0};
  if (poll(&input, 1, std::chrono::milliseconds(kLongestWaitForPipe).count()) == 0) {
    fail(
        "there is no {}, and nothing came on standard input in {} s; name a recording with -i, or "
        "wait for the pipe with -i -",
        file, kLongestWaitForPipe.count());
  }
  return stdin_may_bring_a_recording() ? "-" : file;
}

}  // namespace kvmprof::cli
