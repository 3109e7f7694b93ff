#include "record_sink.h"

namespace kvmprof {

void RecordSink::write(const Sample& sample, const Attr& attr) {
  scratch_.clear();
  encode_sample(sample, attr, scratch_);
  writer_.write(scratch_);
}

void RecordSink::write(const decltype(Sideband::what)& what, SampleId origin) {
  origin.id = id_;
  scratch_.clear();
  encode_sideband({.id = origin, .what = what}, attr_, scratch_);
  writer_.write(scratch_);
}

void RecordSink::write_extension(const Extension& extension, uint64_t time) {
  scratch_.clear();
  encode_extension(extension, time, scratch_);
  writer_.write(scratch_);
}

}  // namespace kvmprof
