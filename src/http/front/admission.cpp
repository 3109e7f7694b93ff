#include "front/admission.h"

#include <arpa/inet.h>

#include <algorithm>

#include <absl/strings/escaping.h>

#include "kvmprof/base/text.h"

namespace kvmprof::http {
namespace {

constexpr size_t kLargestHead = size_t{8} << 10;

// What a link from another site leads to. A click on this page, which no site can frame, is the
// user's own. The address must differ before its '#' for the browser to ask again.
constexpr std::string_view kPageForLinks = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<title>kvmprof</title>
<p>Another site has sent you to kvmprof. <a id="open" href="/">Open this page</a></p>
<script>
const target = new URL(location.href);
target.search += "&";
document.getElementById("open").href = target.href;
</script>
</html>
)";

// The time depends on the length of the secret alone.
bool equals_secret(std::string_view given, std::string_view secret) {
  std::string padded(given);
  padded.resize(secret.size());
  volatile size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < secret.size(); ++i)
    difference = difference | static_cast<uint8_t>(padded[i] ^ secret[i]);
  return difference == 0;
}

std::string token_in(std::string_view authorization) {
  const std::string scheme = lower_case(take_word(authorization));
  std::string credentials(trim(authorization));
  if (scheme == "bearer") return credentials;
  std::string pair;
  if (scheme != "basic" || !absl::Base64Unescape(credentials, &pair)) return {};
  std::string_view password = pair;
  take_until(password, ':');
  return std::string(password);
}

bool names_loopback(const std::string& host) {
  SocketAddress address;
  address.v4.sin_family = AF_INET;
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &address.v4.sin_addr) == 1 && address.is_loopback());
}

bool leads_to(std::string_view url, std::string_view authority) {
  return (consume_prefix(url, "http://") || consume_prefix(url, "https://")) &&
         lower_case(take_until(url, '/')) == lower_case(authority);
}

// Browsers send Sec-Fetch-Site to loopback and over TLS. Another port of this host is "same-site".
bool comes_from_another_site(const RequestHead& head) {
  // A page may ask for a prefetch, which passes for the user's own wish.
  if (!head.header("sec-purpose").empty() || head.header("purpose") == "prefetch") return true;
  if (const std::string_view site = head.header("sec-fetch-site"); !site.empty())
    return site != "same-origin" && site != "none";
  const auto is_foreign = [&](std::string_view url) {
    return !url.empty() && !leads_to(url, head.request.authority);
  };
  return is_foreign(head.header("origin")) || is_foreign(head.header("referer"));
}

std::optional<HttpRefusal> judge_site(const RequestHead& head) {
  if (!comes_from_another_site(head)) return std::nullopt;
  if (head.header("accept").starts_with("text/html"))
    return HttpRefusal{403, std::string(kPageForLinks), true};
  return HttpRefusal{403, "requests from other sites are refused"};
}

std::optional<HttpRefusal> judge_form(const RequestHead& head) {
  if (head.size > kLargestHead) {
    return HttpRefusal{431, fmt::format("a request may have {} bytes, with its URL", kLargestHead)};
  }
  if (head.method != "GET" && head.method != "HEAD")
    return HttpRefusal{405, "only GET and HEAD are served"};
  const std::string_view length = head.header("content-length");
  if (!head.header("transfer-encoding").empty() || (!length.empty() && length != "0"))
    return HttpRefusal{413, "a request must have no body"};
  if (head.request.parameters.size() > kMostParameters)
    return HttpRefusal{414, fmt::format("a URL may have {} parameters", kMostParameters)};
  if (!head.request.path.starts_with('/')) return HttpRefusal{400, "a path must start with /"};
  if (!host_of_authority(head.request.authority))
    return HttpRefusal{400, "the header Host must be HOST or HOST:PORT"};
  return std::nullopt;
}

}  // namespace

std::string_view RequestHead::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

Admission::Admission(const FrontSetup& setup, int listener)
    : setup_(setup), is_unix_socket_(SocketAddress::near_end(listener).family() == AF_UNIX) {
  if (setup.token.empty()) peers_.emplace(listener);
}

std::optional<HttpRefusal> Admission::judge(const RequestHead& head, int connection) {
  if (auto refusal = judge_form(head)) return refusal;
  // Before the token, so that no other site can have the browser ask for it.
  if (auto refusal = judge_site(head)) return refusal;
  if (!peers_) return judge_token(head.header("authorization"));
  if (auto refusal = judge_user(connection)) return refusal;
  return judge_host(head.request.authority);
}

std::optional<HttpRefusal> Admission::judge_user(int connection) {
  const std::optional<uid_t> user = peers_->user_of(connection);
  if (!user) return HttpRefusal{403, "kvmprof cannot tell which user you are; see --token-file"};
  if (std::ranges::count(setup_.users, *user) > 0) return std::nullopt;
  return HttpRefusal{403, fmt::format("the user {} is not served; see --allow-user", *user)};
}

// A site can point its own name at loopback, and is then of the same origin to the browser.
std::optional<HttpRefusal> Admission::judge_host(std::string_view authority) const {
  const std::string host = lower_case(*host_of_authority(authority));
  // The clients of a Unix socket make a name up, and no site owns one without a dot.
  if (names_loopback(host) || (is_unix_socket_ && host.find('.') == std::string::npos))
    return std::nullopt;
  return HttpRefusal{403, "without a token, the host must be localhost or a loopback address"};
}

std::optional<HttpRefusal> Admission::judge_token(std::string_view authorization) const {
  if (equals_secret(token_in(authorization), setup_.token)) return std::nullopt;
  return HttpRefusal{401, "send the token as `Authorization: Bearer TOKEN`, or as the password"};
}

}  // namespace kvmprof::http
