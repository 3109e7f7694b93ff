#include "options/listening_options.h"

namespace kvmprof::cli {

void declare_listening(Options& options, http::FrontSettings& settings) {
  options.value("--listen", "ADDRESS", "listen on HOST:PORT or unix:PATH (default: 127.0.0.1:9477)",
                parse_into(settings.address, http::ListenAddress::parse));
  options.value("--token-file", kFileValue, "serve those who send the token in this file",
                settings.token_file);
  options.value(
      "--allow-user", {"USER", Completion::User}, "without a token, serve this local user too",
      [&settings](std::string_view text) { settings.allowed_users.push_back(user_value(text)); });
  options.repeatable();
  options.value("--tls-cert", kFileValue, "speak HTTPS, with this certificate and its chain (PEM)",
                settings.certificate_file);
  options.value("--tls-key", kFileValue, "the certificate's private key (PEM)", settings.key_file);
}

}  // namespace kvmprof::cli
