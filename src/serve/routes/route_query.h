// What a request asks for, and how to say no.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "kvmprof/base/error.h"
#include "kvmprof/http/front_end.h"

namespace kvmprof::serve {

constexpr unsigned kBadRequest = 400;
constexpr unsigned kNotFound = 404;
constexpr unsigned kServerError = 500;

// Answers with 404, as a UsageError does with 400 and any other Error with 500.
class NotFoundError : public Error {
 public:
  using Error::Error;
};

http::Answer refusal(unsigned status, std::string_view sentence);

// As for Go's servers, the first of a name counts and an empty one is none. Parca repeats
// `seconds`.
std::optional<std::string> parameter_of(const http::Request& request, std::string_view name);
// The parameter `seconds`. Throws UsageError.
std::chrono::seconds seconds_of(const http::Request& request, std::chrono::seconds usual,
                                std::chrono::seconds longest);

}  // namespace kvmprof::serve
