#pragma once

namespace kvmprof::inline base {

// One visitor for std::visit out of several lambdas.
template <typename... Cases>
struct Overloaded : Cases... {  // NOLINT(misc-multiple-inheritance)
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace kvmprof::inline base
