#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kvmprof/base/text_buffer.h"
#include "kvmprof/perfdata/format/sample.h"
#include "kvmprof/perfdata/header/metadata.h"

namespace kvmprof::perfdata {

// Texts from tracefs.
struct TracingTexts {
  struct Format {
    std::string system;  // "sched"
    std::string text;    // events/SYSTEM/NAME/format
  };

  std::string header_page;     // events/header_page
  std::string header_event;    // events/header_event
  std::string printk_formats;  // may be empty
  std::vector<Format> formats;
};

// The blob for Metadata::tracing_data.
ByteBuffer make_tracing_data(const TracingTexts& texts);

// libtraceevent's parser recurses without a bound, and some of its error paths crash. This lets a
// child process try the blob, and tells whether the child finished within a second of CPU time.
bool parses_safely_in_child(Bytes tracing_data);

struct KernelFunction {
  std::string_view name;
  uint64_t start = 0;
};
using KernelFunctionFinder = std::function<std::optional<KernelFunction>(uint64_t address)>;

// Where a tracepoint's samples have one of their integers.
struct TracepointField {
  uint32_t offset = 0;
  uint8_t size = 0;
  std::endian order = std::endian::native;

  // Nothing when the sample is too short.
  std::optional<uint64_t> read(Bytes raw) const {
    ByteReader reader = ByteReader(raw, order).at(offset);
    const uint64_t value = reader.word(size);
    return reader.ok() ? std::optional(value) : std::nullopt;
  }
};

// Where they have a string: in place, or else wherever the field's two halves say.
struct TracepointText {
  uint32_t offset = 0;
  uint32_t size = 0;
  bool is_elsewhere = false;
  std::endian order = std::endian::native;

  // Empty when the sample is too short.
  std::string_view read(Bytes raw) const {
    const ByteReader sample(raw, order);
    if (!is_elsewhere) return sample.at(offset).padded_string(size);
    const uint32_t place = sample.at(offset).u32();
    return sample.at(place & UINT16_MAX).padded_string(place >> 16);
  }
};

// The formats of a recording's tracepoints, through libtraceevent. For one thread.
class TracepointFormats {
 public:
  enum class Form : uint8_t { Formatted, Fields };

  // `find_function` names the addresses that a format prints with %ps or %pS.
  explicit TracepointFormats(Bytes tracing_data, KernelFunctionFinder find_function = {});
  ~TracepointFormats();

  // "sched:sched_switch", or nothing when the recording has no format for it.
  std::string name(const Attr& attr) const;
  std::vector<std::string> field_names(const Attr& attr) const;
  std::optional<TracepointField> field(const Attr& attr, const std::string& name) const;
  std::optional<TracepointText> text_field(const Attr& attr, const std::string& name) const;
  // What the format's tables call a value: the text that it prints between `before` and `after`.
  // Empty when it prints no such text. This is slow, so callers keep the result.
  std::string symbolic_name(const Attr& attr, const Sample& sample, std::string_view before,
                            std::string_view after) const;
  // The sample's fields as the tracepoint's own format prints them, or one by one, with names made
  // printable.
  void print(const Attr& attr, const Sample& sample, TextBuffer& out,
             Form form = Form::Formatted) const;

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace kvmprof::perfdata
