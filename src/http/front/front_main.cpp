#include "kvmprof/http/front_main.h"

#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>

#include "kvmprof/base/os/descriptor_limit.h"
#include "kvmprof/base/os/own_program.h"
#include "kvmprof/base/text.h"

#include "front/front_sandbox.h"
#include "front/http_server.h"

namespace kvmprof::http {
namespace {

FrontSetup wait_for_setup(FrontChannel& channel, const EpollSet& waiter) {
  while (!channel.has_ended()) {
    if (const std::optional<Packet> packet = channel.receive()) return decode_setup(*packet);
    waiter.wait(-1);
  }
  _exit(1);
}

// Each connection takes a descriptor, and each answer another. Without one to spare, no newcomer
// could push an idle client out.
void fit_to_descriptor_limit(FrontLimits& limits) {
  constexpr rlim_t kSpare = 96;
  raise_descriptor_limit();
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  while (limits.connections + limits.requests + kSpare > files.rlim_cur && limits.strangers > 1) {
    for (uint32_t* limit : {&limits.connections, &limits.strangers, &limits.requests}) *limit /= 2;
  }
}

[[noreturn]] void be_the_front(int listener, int socket) {
  prctl(PR_SET_NAME, kFrontName);
  close_descriptors_but(std::array{listener, socket});
  const EpollSet waiter;
  FrontChannel channel(UniqueFd(socket), waiter, FrontChannel::Files::Taken);
  try {
    // First, so that no other process of this user can see the secrets in ours.
    give_up_privileges();
    FrontSetup setup = wait_for_setup(channel, waiter);
    fit_to_descriptor_limit(setup.limits);
    HttpServer server(setup, listener, channel, waiter);
    filter_front_calls();
    channel.send(encode_report(FrontReady{}));
    server.run();
    _exit(0);
  } catch (const std::exception& error) {
    // The kernel would reset a socket that is closed with the setup unread.
    channel.receive();
    channel.send(encode_report(FrontFailed{error.what()}));
    _exit(1);
  }
}

}  // namespace

void run_if_started_as_front(std::span<const std::string> command_line) {
  if (command_line.size() != 4 || command_line[1] != kFrontCommand || !gained_no_rights()) return;
  const std::optional<int> listener = parse_integer<int>(command_line[2]);
  const std::optional<int> socket = parse_integer<int>(command_line[3]);
  if (listener && socket) be_the_front(*listener, *socket);
}

}  // namespace kvmprof::http
