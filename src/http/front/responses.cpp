#include "front/responses.h"

#include <unistd.h>

#include <algorithm>

#include <absl/strings/ascii.h>

#include "front/gzip_body.h"

namespace kvmprof::http {
namespace {

constexpr uint64_t kSmallestToCompress = 4096;
constexpr size_t kBodyPiece = size_t{16} << 10;

// A flame graph's page has its script and its style inside, and loads nothing.
constexpr std::pair<const char*, const char*> kGuardingHeaders[] = {
    {"Cache-Control", "no-store"},
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; "
     "worker-src blob:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"},
    {"Cross-Origin-Opener-Policy", "same-origin"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Referrer-Policy", "same-origin"},
    {"X-Content-Type-Options", "nosniff"},
};

using HeaderList = std::vector<std::pair<const char*, std::string>>;

MHD_Result queue_with_headers(const Microhttpd& mhd, MHD_Connection* connection, unsigned status,
                              MHD_Response* response, const HeaderList& headers) {
  if (response == nullptr) return MHD_NO;
  for (const auto& [name, value] : kGuardingHeaders) mhd.add_response_header(response, name, value);
  for (const auto& [name, value] : headers) mhd.add_response_header(response, name, value.c_str());
  const MHD_Result result = mhd.queue_response(connection, status, response);
  mhd.destroy_response(response);
  return result;
}

MHD_Response* text_response(const Microhttpd& mhd, std::string text) {
  return mhd.create_response_from_buffer(text.size(), text.data(), MHD_RESPMEM_MUST_COPY);
}

// The library closes the descriptor that it is given, and sends from it with sendfile().
MHD_Response* file_response(const Microhttpd& mhd, const UniqueFd& file, uint64_t size) {
  return mhd.create_response_from_fd64(size, dup(file.get()));
}

MHD_Response* gzip_response(const Microhttpd& mhd, UniqueFd file) {
  const auto read = [](void* body, uint64_t, char* out, size_t room) -> ssize_t {
    const auto count =
        static_cast<GzipBody*>(body)->read(std::as_writable_bytes(std::span(out, room)));
    if (!count) return MHD_CONTENT_READER_END_WITH_ERROR;
    return *count == 0 ? MHD_CONTENT_READER_END_OF_STREAM : static_cast<ssize_t>(*count);
  };
  return mhd.create_response_from_callback(MHD_SIZE_UNKNOWN, kBodyPiece, read,
                                           new GzipBody(std::move(file)),
                                           [](void* body) { delete static_cast<GzipBody*>(body); });
}

// The name may be a guest's.
std::string disposition_of(std::string name) {
  const auto is_odd = [](char letter) {
    return !absl::ascii_isalnum(static_cast<unsigned char>(letter)) && letter != '.' &&
           letter != '-';
  };
  std::ranges::replace_if(name, is_odd, '_');
  return fmt::format("attachment; filename=\"{}\"", name);
}

}  // namespace

bool is_compressible(const FrontReply& reply) {
  const std::string& type = reply.answer.content_type;
  return reply.size >= kSmallestToCompress &&
         (type.starts_with("text/") || type.starts_with("application/json") ||
          type.starts_with("application/openmetrics-text"));
}

MHD_Result queue_reply(const Microhttpd& mhd, MHD_Connection* connection, FrontReply reply,
                       bool compresses) {
  Answer& answer = reply.answer;
  HeaderList headers;
  if (!answer.content_type.empty()) headers.emplace_back("Content-Type", answer.content_type);
  if (!answer.file_name.empty())
    headers.emplace_back("Content-Disposition", disposition_of(answer.file_name));
  if (compresses) headers.emplace_back("Content-Encoding", "gzip");
  MHD_Response* const response = reply.size == 0 ? text_response(mhd, "")
                                 : compresses    ? gzip_response(mhd, std::move(answer.body))
                                                 : file_response(mhd, answer.body, reply.size);
  return queue_with_headers(mhd, connection, answer.status, response, headers);
}

MHD_Result queue_refusal(const Microhttpd& mhd, MHD_Connection* connection,
                         const HttpRefusal& refusal) {
  HeaderList headers = {
      {"Content-Type", refusal.is_page ? "text/html; charset=utf-8" : "text/plain; charset=utf-8"},
      {"Connection", "close"}};
  if (refusal.status == MHD_HTTP_UNAUTHORIZED) {
    headers.emplace_back("WWW-Authenticate", "Bearer realm=\"kvmprof\"");
    headers.emplace_back("WWW-Authenticate", "Basic realm=\"kvmprof\"");
  }
  if (refusal.status == MHD_HTTP_METHOD_NOT_ALLOWED) headers.emplace_back("Allow", "GET, HEAD");
  return queue_with_headers(mhd, connection, refusal.status,
                            text_response(mhd, refusal.text + "\n"), headers);
}

}  // namespace kvmprof::http
