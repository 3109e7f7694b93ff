#include "options/listening_options.h"

#include "kvmprof/base/error.h"

namespace kvmprof::cli {
namespace {

// A script's variable that is not set must not switch the token or TLS off.
std::string protecting_file(std::string_view text) {
  if (text.empty()) fail_usage("expected a file's name");
  return std::string(text);
}

}  // namespace

void declare_listening(Options& options, http::FrontSettings& settings) {
  options.value("--listen", "ADDRESS", "listen on HOST:PORT or unix:PATH (default: 127.0.0.1:9477)",
                parse_into(settings.address, http::ListenAddress::parse));
  options.value("--token-file", kFileValue, "serve those who send the token in this file",
                parse_into(settings.token_file, protecting_file));
  options.value(
      "--allow-user", {"USER", Completion::User}, "without a token, serve this local user too",
      [&settings](std::string_view text) { settings.allowed_users.push_back(user_value(text)); });
  options.repeatable();
  options.value("--tls-cert", kFileValue, "speak HTTPS, with this certificate and its chain (PEM)",
                parse_into(settings.certificate_file, protecting_file));
  options.value("--tls-key", kFileValue, "the certificate's private key (PEM)",
                parse_into(settings.key_file, protecting_file));
}

}  // namespace kvmprof::cli
