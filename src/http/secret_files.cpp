#include "secret_files.h"

#include <sys/stat.h>

#include <algorithm>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/text.h"
#include "kvmprof/http/http_counters.h"

namespace kvmprof::http {
namespace {

constexpr size_t kLargestSecretFile = size_t{256} << 10;
constexpr size_t kShortestToken = 16;
constexpr size_t kLongestToken = 1024;

std::string read_small_text(const UniqueFd& file, const std::string& path) {
  std::string bytes(kLargestSecretFile + 1, '\0');
  const auto size = read_fully(file.get(), std::as_writable_bytes(std::span(bytes)));
  if (!size) fail_errno("cannot read {}", path);
  if (*size > kLargestSecretFile)
    fail("{} is larger than {}", path, human_size(kLargestSecretFile));
  std::string_view text(bytes.data(), *size);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    fail("{} is in UTF-16; save it as UTF-8", path);
  consume_prefix(text, "\xef\xbb\xbf");
  return std::string(trim(text));
}

std::string read_secret(const std::string& path, Diagnostics& diagnostics) {
  const UniqueFd file = open_for_reading(path);
  struct stat status{};
  if (fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode) && (status.st_mode & S_IROTH) != 0)
    diagnostics.count(kSecretReadable, path);
  return read_small_text(file, path);
}

bool mentions(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

}  // namespace

std::string read_token(const std::string& path, Diagnostics& diagnostics) {
  std::string token = read_secret(path, diagnostics);
  if (mentions(token, "\n")) fail("{} has several lines; it must hold the token alone", path);
  if (!std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter <= '~'; }))
    fail("the token in {} must be printable ASCII without blanks", path);
  if (token.size() < kShortestToken || token.size() > kLongestToken) {
    fail("the token in {} has {}, and needs {} to {}; `openssl rand -hex 32` makes one", path,
         count_of(token.size(), "character"), kShortestToken, kLongestToken);
  }
  return token;
}

std::string read_certificate(const std::string& path) {
  std::string text = read_small_text(open_for_reading(path), path);
  if (!mentions(text, "CERTIFICATE-----")) fail("{} holds no certificate in PEM form", path);
  return text;
}

std::string read_private_key(const std::string& path, Diagnostics& diagnostics) {
  std::string text = read_secret(path, diagnostics);
  if (!mentions(text, "PRIVATE KEY-----")) fail("{} holds no private key in PEM form", path);
  if (mentions(text, "BEGIN ENCRYPTED") || mentions(text, "4,ENCRYPTED"))
    fail("the key in {} has a passphrase; `openssl pkey` writes it without one", path);
  return text;
}

}  // namespace kvmprof::http
