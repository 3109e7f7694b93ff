#include "routes/route_query.h"

#include "kvmprof/base/text.h"

namespace kvmprof::serve {

http::Answer refusal(unsigned status, std::string_view sentence) {
  return http::text_answer(status, "text/plain; charset=utf-8", printable(sentence) + "\n");
}

std::optional<std::string> parameter_of(const http::Request& request, std::string_view name) {
  for (const auto& [key, value] : request.parameters) {
    if (key != name) continue;
    // A script's unset variable must not turn one tenant's profile into everyone's.
    if (value.empty()) fail_usage("the parameter '{}' has no value", name);
    return value;
  }
  return std::nullopt;
}

std::chrono::seconds seconds_of(const http::Request& request, std::chrono::seconds usual,
                                std::chrono::seconds longest) {
  const std::optional<std::string> text = parameter_of(request, "seconds");
  if (!text) return usual;
  const std::chrono::seconds seconds(parse_integer<uint32_t>(*text).value_or(0));
  if (seconds.count() == 0 || seconds > longest)
    fail_usage("seconds must be a whole number from 1 to {}, not '{}'", longest.count(), *text);
  return seconds;
}

}  // namespace kvmprof::serve
