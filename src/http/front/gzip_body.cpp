#include "front/gzip_body.h"

#include "kvmprof/base/text.h"

namespace kvmprof::http {

bool accepts_gzip(std::string_view accepted) {
  for (std::string_view coding : split(accepted, ',')) {
    if (lower_case(trim(take_until(coding, ';'))) != "gzip") continue;
    take_until(coding, '=');
    return parse_decimal(trim(coding)).value_or(1) > 0;
  }
  return false;
}

GzipBody::GzipBody(UniqueFd file) : file_(std::move(file)), input_(size_t{32} << 10) {
  constexpr int kWithGzipHeader = 16;
  constexpr int kUsualMemoryLevel = 8;
  // If this fails, so does deflate().
  deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, MAX_WBITS + kWithGzipHeader, kUsualMemoryLevel,
               Z_DEFAULT_STRATEGY);
}

std::optional<size_t> GzipBody::read(MutableBytes out) {
  stream_.next_out = reinterpret_cast<Bytef*>(out.data());
  stream_.avail_out = static_cast<uInt>(out.size());
  for (int result = Z_OK; stream_.avail_out > 0 && result != Z_STREAM_END;) {
    if (stream_.avail_in == 0 && !has_read_all_) {
      const std::optional<size_t> size = read_fully_at(file_.get(), input_, position_);
      if (!size) return std::nullopt;
      position_ += *size;
      has_read_all_ = *size < input_.size();
      stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
      stream_.avail_in = static_cast<uInt>(*size);
    }
    result = deflate(&stream_, has_read_all_ ? Z_FINISH : Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END) return std::nullopt;
  }
  return out.size() - stream_.avail_out;
}

}  // namespace kvmprof::http
