// Each function fails with a message that names the file.
#pragma once

#include <string>

#include "kvmprof/base/diagnostics.h"

namespace kvmprof::http {

std::string read_token(const std::string& path, Diagnostics& diagnostics);
// These two look only for the right kind of PEM. GnuTLS parses it, in the HTTP process.
std::string read_certificate(const std::string& path);
std::string read_private_key(const std::string& path, Diagnostics& diagnostics);

}  // namespace kvmprof::http
