#include "kvmprof/base/diagnostics.h"

#include <bit>

namespace kvmprof::inline base {

std::string Diagnostic::pack() const {
  std::string packed;
  const auto number = [&](uint64_t value) { packed += as_text(bytes_of(value)); };
  const auto text = [&](std::string_view value) {
    number(value.size());
    packed += value;
  };
  text(counter);
  text(subject);
  number(is_status);
  for (const Fact& fact : facts) {
    number(fact.index());
    if (const auto* value = std::get_if<uint64_t>(&fact)) number(*value);
    if (const auto* value = std::get_if<double>(&fact)) number(std::bit_cast<uint64_t>(*value));
    if (const auto* value = std::get_if<std::string>(&fact)) text(*value);
  }
  return packed;
}

Diagnostic Diagnostic::unpack(Bytes packed) {
  ByteReader in(packed);
  const auto text = [&] { return std::string(as_text(in.bytes(in.u64()))); };
  Diagnostic diagnostic{.counter = text(), .subject = text(), .is_status = in.u64() != 0};
  while (in.ok() && !in.at_end()) {
    const uint64_t type = in.u64();
    diagnostic.facts.push_back(type == 0   ? Fact(in.u64())
                               : type == 1 ? Fact(std::bit_cast<double>(in.u64()))
                                           : Fact(text()));
  }
  return diagnostic;
}

Diagnostics::Diagnostics(Diagnostics& parent, std::string subject)
    : Diagnostics([&parent, subject = std::move(subject)](Diagnostic diagnostic) {
        diagnostic.subject =
            subject + (diagnostic.subject.empty() ? "" : ": " + diagnostic.subject);
        parent.take(diagnostic);
      }) {}

void Diagnostics::take(const Diagnostic& diagnostic) {
  const std::scoped_lock lock(mutex_);
  if (diagnostic.is_status) return sink_(diagnostic);
  History& history = histories_[diagnostic.counter];
  ++history.times;
  if (history.told.size() == kMaxTold) {
    if (Clock::now() < history.muted_until) return;
    history.told.clear();
  }
  if (!history.told.insert(diagnostic.pack()).second) return;
  sink_(diagnostic);
  if (history.told.size() < kMaxTold) return;
  history.muted_until = Clock::now() + muting_;
  sink_({std::string(kRepeatsLeftOut.name), {diagnostic.counter}, diagnostic.subject});
}

uint64_t Diagnostics::times(std::string_view counter) const {
  const std::scoped_lock lock(mutex_);
  const auto found = histories_.find(counter);
  return found == histories_.end() ? 0 : found->second.times;
}

}  // namespace kvmprof::inline base
