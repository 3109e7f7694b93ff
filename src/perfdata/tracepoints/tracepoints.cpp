#include "kvmprof/perfdata/tracepoints/tracepoints.h"

#include <event-parse.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <map>
#include <mutex>
#include <utility>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/shortage.h"
#include "kvmprof/base/text.h"

#include "tracepoints/print_guard.h"

namespace kvmprof::perfdata {
namespace {

constexpr std::string_view kTracingMagic = "\x17\x08\x44tracing";
constexpr std::string_view kTracingVersion = "0.6";
constexpr std::string_view kFtraceSystem = "ftrace";

void write_text(ByteWriter& out, std::string_view text) {
  out.u64(text.size());
  out.bytes(as_bytes(text));
}

std::string_view take_text(ByteReader& in) { return as_text(in.bytes(in.u64())); }

// libtraceevent keeps the state of its parser and of its plugins in statics.
[[nodiscard]] std::unique_lock<std::mutex> lock_libtraceevent() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

// The child must not start in the middle of another thread's parse.
pid_t fork_between_parses() {
  const auto lock = lock_libtraceevent();
  return fork();
}

[[noreturn]] void parse_and_exit(Bytes tracing_data, int verdict) noexcept {
  // A crash here is an answer: it leaves no core, no message and the terminal as it is.
  prctl(PR_SET_DUMPABLE, 0);
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGABRT}) std::signal(number, SIG_DFL);
  if (verdict != STDERR_FILENO) close(STDERR_FILENO);
  const rlimit one_second{.rlim_cur = 1, .rlim_max = 1};
  setrlimit(RLIMIT_CPU, &one_second);
  int code = 0;
  try {
    const TracepointFormats parsed(tracing_data);
  } catch (const std::bad_alloc&) {
    code = ENOMEM;
  }
  write_fully(verdict, bytes_of(code));
  _exit(0);
}

}  // namespace

// The answer comes through a pipe, since there is no exit status while SIGCHLD is ignored.
bool parses_safely_in_child(Bytes tracing_data) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    fail_errno("cannot make a pipe to check the tracepoints' formats");
  const UniqueFd from_child(ends[0]);
  UniqueFd to_parent(ends[1]);
  const pid_t child = fork_between_parses();
  if (child < 0) fail_errno("cannot start a process to check the tracepoints' formats");
  if (child == 0) parse_and_exit(tracing_data, to_parent.get());
  to_parent = {};
  int code = 0;
  const bool survived = read_fully(from_child.get(), mutable_bytes_of(code)) == sizeof code;
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  if (code == ENOMEM) throw std::bad_alloc();
  return survived;
}

ByteBuffer make_tracing_data(const TracingTexts& texts) {
  std::map<std::string_view, std::vector<std::string_view>> systems;
  for (const auto& format : texts.formats) systems[format.system].push_back(format.text);

  ByteBuffer blob;
  ByteWriter out(blob);
  const auto write_formats = [&](const std::vector<std::string_view>& formats) {
    out.u32(static_cast<uint32_t>(formats.size()));
    for (const std::string_view format : formats) write_text(out, format);
  };
  out.bytes(as_bytes(kTracingMagic));
  out.c_string(kTracingVersion);
  out.u8(std::endian::native == std::endian::big ? 1 : 0);
  out.u8(sizeof(long));
  out.u32(static_cast<uint32_t>(getpagesize()));
  out.c_string("header_page");
  write_text(out, texts.header_page);
  out.c_string("header_event");
  write_text(out, texts.header_event);
  write_formats(systems[kFtraceSystem]);
  systems.erase(kFtraceSystem);
  out.u32(static_cast<uint32_t>(systems.size()));
  for (const auto& [system, formats] : systems) {
    out.c_string(system);
    write_formats(formats);
  }
  out.u32(0);  // kallsyms
  out.u32(static_cast<uint32_t>(texts.printk_formats.size()));
  out.bytes(as_bytes(texts.printk_formats));
  write_text(out, "");  // saved_cmdlines
  return blob;
}

class TracepointFormats::Implementation {
 public:
  Implementation(Bytes tracing_data, KernelFunctionFinder find_function)
      : tep_(tep_alloc()), find_function_(std::move(find_function)) {
    if (!tep_) throw std::bad_alloc();
    const auto lock = lock_libtraceevent();
    tep_set_loglevel(TEP_LOG_NONE);
    tep_set_flag(tep_.get(), TEP_NSEC_OUTPUT);
    if (find_function_) tep_set_function_resolver(tep_.get(), resolve_function, this);
    trace_seq_init(&text_);
    // Plugins claim their events by name, so they come first.
    const ShortageWatch watch;
    if (!tracing_data.empty()) plugins_ = tep_load_plugins(tep_.get());
    parse(ByteReader(tracing_data));
  }
  Implementation(const Implementation&) = delete;
  Implementation& operator=(const Implementation&) = delete;
  ~Implementation() {
    trace_seq_destroy(&text_);
    const auto lock = lock_libtraceevent();
    tep_unload_plugins(plugins_, tep_.get());
  }

  tep_event* find(const Attr& attr) const {
    if (attr.type != PERF_TYPE_TRACEPOINT || attr.config > INT_MAX) return nullptr;
    return tep_find_event(tep_.get(), static_cast<int>(attr.config));
  }

  std::endian order() const { return order_; }

  void print(tep_event& event, const Sample& sample, TextBuffer& out, Form form = Form::Formatted) {
    const PrintGuard& guard = guards_.try_emplace(event.id, event, order_).first->second;
    if (!guard.fields_fit(sample.raw)) {
      out.put("[damaged fields]");
      return;
    }
    if (!guard.can_evaluate(sample.raw)) {
      print_bare_fields(event, sample.raw, out);
      return;
    }
    // The library wants to be able to write, and expects strings to end.
    raw_.resize(std::max(raw_.size(), sample.raw.size() + PrintGuard::kReach));
    std::ranges::copy(sample.raw, raw_.begin());
    tep_record record{};
    record.cpu = sample.cpu;
    record.size = static_cast<int>(sample.raw.size());
    record.data = raw_.data();
    trace_seq_reset(&text_);
    form == Form::Fields ? tep_print_fields(&text_, record.data, record.size, &event)
                         : tep_print_event(tep_.get(), &text_, &record, "%s", TEP_PRINT_INFO);
    trace_seq_terminate(&text_);
    std::fill_n(raw_.begin(), sample.raw.size(), std::byte{0});
    out.put(printable(text_.buffer));
  }

 private:
  static char* resolve_function(void* context, unsigned long long* address, char** module) {
    auto& self = *static_cast<Implementation*>(context);
    const std::optional<KernelFunction> function = self.find_function_(*address);
    if (!function) return nullptr;
    *address = function->start;
    *module = nullptr;
    self.function_name_ = function->name;
    return self.function_name_.data();
  }

  void parse(ByteReader in) {
    if (as_text(in.bytes(kTracingMagic.size())) != kTracingMagic) return;
    in.c_string();
    const bool big = in.u8() != 0;
    order_ = big ? std::endian::big : std::endian::little;
    in = ByteReader(in.rest(), order_);
    tep_set_file_bigendian(tep_.get(), big ? TEP_BIG_ENDIAN : TEP_LITTLE_ENDIAN);
    tep_set_long_size(tep_.get(), in.u8() == 4 ? 4 : 8);
    in.u32();  // page size
    for (int header = 0; header < 2; ++header) {
      in.c_string();
      take_text(in);
    }
    parse_formats(in, std::string(kFtraceSystem));
    for (uint32_t left = in.u32(); left > 0 && in.ok(); --left) {
      parse_formats(in, std::string(in.c_string()));
    }
    in.skip(in.u32());  // kallsyms
    register_strings(as_text(in.bytes(in.u32())));
  }

  void parse_formats(ByteReader& in, const std::string& system) {
    for (uint32_t left = in.u32(); left > 0 && in.ok(); --left) {
      const std::string_view format = take_text(in);
      if (in.ok()) tep_parse_event(tep_.get(), format.data(), format.size(), system.c_str());
    }
  }

  // Lines such as `0xffffffff82345678 : "Start context switch"`.
  void register_strings(std::string_view lines) {
    while (!lines.empty()) {
      std::string_view line = take_until(lines, '\n');
      if (const auto address = parse_hex(trim(take_until(line, ':')))) {
        tep_register_print_string(tep_.get(), std::string(trim(line)).c_str(), *address);
      }
    }
  }

  void print_bare_fields(const tep_event& event, Bytes raw, TextBuffer& out) const {
    out.put("[format not evaluated]");
    for (const tep_format_field* field = event.format.fields; field != nullptr;
         field = field->next) {
      if (const auto integer = integer_field(field, order_)) {
        out.print(" {}={}", printable(field->name), integer->read(raw).value_or(0));
      }
    }
  }

  CHandle<tep_handle, tep_free> tep_;
  KernelFunctionFinder find_function_;
  std::string function_name_;
  tep_plugin_list* plugins_ = nullptr;
  std::endian order_ = std::endian::native;
  trace_seq text_{};
  std::map<int, PrintGuard> guards_;
  ByteBuffer raw_;  // all zeros between samples
};

TracepointFormats::TracepointFormats(Bytes tracing_data, KernelFunctionFinder find_function)
    : implementation_(std::make_unique<Implementation>(tracing_data, std::move(find_function))) {}

TracepointFormats::~TracepointFormats() = default;

std::string TracepointFormats::name(const Attr& attr) const {
  const tep_event* event = implementation_->find(attr);
  return event == nullptr ? "" : fmt::format("{}:{}", event->system, event->name);
}

std::vector<std::string> TracepointFormats::field_names(const Attr& attr) const {
  std::vector<std::string> names;
  const tep_event* event = implementation_->find(attr);
  if (event == nullptr) return names;
  for (const tep_format_field* field = event->format.fields; field != nullptr;
       field = field->next) {
    names.emplace_back(field->name);
  }
  return names;
}

std::optional<TracepointField> TracepointFormats::field(const Attr& attr,
                                                        const std::string& name) const {
  tep_event* const event = implementation_->find(attr);
  return integer_field(event ? tep_find_field(event, name.c_str()) : nullptr,
                       implementation_->order());
}

std::optional<TracepointText> TracepointFormats::text_field(const Attr& attr,
                                                            const std::string& name) const {
  tep_event* const event = implementation_->find(attr);
  const tep_format_field* const field = event ? tep_find_field(event, name.c_str()) : nullptr;
  if (!field || (field->flags & TEP_FIELD_IS_STRING) == 0) return std::nullopt;
  return TracepointText{.offset = static_cast<uint32_t>(field->offset),
                        .size = static_cast<uint32_t>(field->size),
                        .is_elsewhere = (field->flags & TEP_FIELD_IS_DYNAMIC) != 0,
                        .order = implementation_->order()};
}

std::string TracepointFormats::symbolic_name(const Attr& attr, const Sample& sample,
                                             std::string_view before,
                                             std::string_view after) const {
  tep_event* const event = implementation_->find(attr);
  if (event == nullptr) return "";
  // A plugin would answer from tables of its own.
  const tep_event_handler_func plugin = std::exchange(event->handler, nullptr);
  TextBuffer printed;
  implementation_->print(*event, sample, printed);
  event->handler = plugin;

  std::string_view text = printed.text();
  const size_t start = text.find(before);
  if (start == std::string_view::npos) return "";
  text.remove_prefix(start + before.size());
  const size_t end = text.find(after);
  return end == std::string_view::npos ? "" : std::string(trim(text.substr(0, end)));
}

void TracepointFormats::print(const Attr& attr, const Sample& sample, TextBuffer& out,
                              Form form) const {
  if (tep_event* event = implementation_->find(attr))
    implementation_->print(*event, sample, out, form);
}

}  // namespace kvmprof::perfdata
