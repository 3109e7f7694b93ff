#include "kvmprof/probe/client/probe.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/probe/client/probe_isolation.h"

#include "child/probe_main.h"
#include "protocol/probe_channel.h"

namespace kvmprof::probe {
namespace {

// Longer than a probe or its successor allows itself.
constexpr std::chrono::milliseconds kPatience = kTimeToPutBack + std::chrono::seconds(1);

MemoryMap share_memory(size_t size) {
  MemoryMap map(-1, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS);
  if (!map) fail_errno("cannot map memory for a probe");
  return map;
}

}  // namespace

class Probe::Process {
 public:
  Process(const ProbeSettings& settings, Diagnostics& diagnostics)
      : vmm_(settings.vmm),
        diagnostics_(diagnostics),
        memory_(share_memory(sizeof(ProbeSharedMemory))),
        ledger_(*std::construct_at(reinterpret_cast<ProbeSharedMemory*>(memory_.bytes().data()))) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      fail_errno("cannot create a socket for the probe of VM {}", vmm_);
    }
    socket_ = UniqueFd(ends[0]);
    const UniqueFd far_end(ends[1]);
    pid_ = fork_isolated(far_end.get(), [&] { run_probe(settings, ledger_, far_end.get()); });
    if (pid_ < 0) fail_errno("cannot start the probe of VM {}", vmm_);
  }

  int fd() const { return socket_.get(); }
  ProbeSharedMemory& ledger() const { return ledger_; }

  void receive(const Receiver& receiver) {
    const auto deliver = [&](ProbeMessage kind, Bytes payload) {
      if (kind == ProbeMessage::Note) return diagnostics_.take(Diagnostic::unpack(payload));
      (kind == ProbeMessage::Sample ? receiver.sample : receiver.message)(payload);
    };
    if (socket_ && !inbox_.receive(fd(), deliver)) bury(kPatience);
  }

  void ask_to_stop() const { shutdown(fd(), SHUT_WR); }

  void stop(const Receiver& receiver) {
    ask_to_stop();
    while (socket_) {
      pollfd watched{.fd = fd(), .events = POLLIN, .revents = 0};
      if (poll(&watched, 1, static_cast<int>(kPatience.count())) == 0) return bury({});
      receive(receiver);
    }
  }

  // Hanging up stops it too.
  void abandon() {
    if (socket_) bury(kPatience);
  }

 private:
  void bury(std::chrono::milliseconds patience) {
    socket_ = {};
    if (reap_isolated(pid_, patience)) return;
    for (TraceInterval& spell : ledger_.spells()) {
      if (spell.end == UINT64_MAX) spell.end = spell.last_sample + 1;
    }
    if (has_changes()) {
      const int successor = fork_isolated(-1, [this] { put_vmm_back(vmm_, ledger_); });
      if (successor > 0) reap_isolated(successor, kPatience);
    }
    diagnostics_.add("the probe of VM {} was killed or got stuck; only plain samples follow", vmm_);
    if (has_changes()) {
      diagnostics_.add(
          "could not put back the signal mask and kvm_valid_regs of a vCPU of VM {}; they do no "
          "harm",
          vmm_);
    }
  }

  bool has_changes() const {
    return std::ranges::any_of(ledger_.spells(),
                               [](const TraceInterval& spell) { return spell.changes.any(); });
  }

  int vmm_;
  Diagnostics& diagnostics_;
  MemoryMap memory_;
  ProbeSharedMemory& ledger_;
  UniqueFd socket_;
  ProbeInbox inbox_;
  int pid_ = -1;
};

Probe::Probe(const ProbeSettings& settings, Diagnostics& diagnostics)
    : process_(std::make_unique<Process>(settings, diagnostics)) {}

Probe::~Probe() { process_->abandon(); }

void Probe::start_sampling() { process_->ledger().may_sample = true; }
int Probe::fd() const { return process_->fd(); }
void Probe::receive(const Receiver& receiver) { process_->receive(receiver); }

bool Probe::covers(int tid, uint64_t time) const {
  return std::ranges::any_of(process_->ledger().spells(), [&](const TraceInterval& spell) {
    return spell.changes.tid == tid && spell.start <= time && time < spell.end;
  });
}

void Probe::ask_to_stop() { process_->ask_to_stop(); }
void Probe::stop(const Receiver& receiver) { process_->stop(receiver); }
const ProbeCounts& Probe::counts() const { return process_->ledger().counts; }

}  // namespace kvmprof::probe
