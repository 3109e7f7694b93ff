#include "script/trace_text.h"

#include <algorithm>
#include <cctype>

#include "kvmprof/resolve/store/dso.h"
#include "kvmprof/symbols/disasm/disassembly.h"

#include "dump/record_text.h"

namespace kvmprof::output {
namespace {

// Without the bit for a branch, which all of them have. A VM exit goes by its letters, as in perf.
constexpr auto kBranchNames = std::to_array<Choice<trace::FlowFlags>>({
    {"jmp", 0},
    {"jcc", trace::kConditional},
    {"call", trace::kCall},
    {"return", trace::kReturn},
    {"int", trace::kCall | trace::kInterrupt},
    {"hw int", trace::kCall | trace::kInterrupt | trace::kAsynchronous},
    {"iret", trace::kReturn | trace::kInterrupt},
    {"syscall", trace::kCall | trace::kSystemCall},
    {"sysret", trace::kReturn | trace::kSystemCall},
    {"tx abrt", trace::kAbort},
    {"tr strt", trace::kTraceBegin},
    {"tr end", trace::kTraceEnd},
    {"vmentry", trace::kCall | trace::kVmEntry},
    {"async", trace::kAsynchronous},
});

std::string name_of_branch(trace::FlowFlags flags) {
  const auto find = [](unsigned bits) {
    return std::ranges::find(kBranchNames, bits & ~(trace::kBranch | trace::kInTransaction),
                             &Choice<trace::FlowFlags>::value);
  };
  if ((flags & trace::kBranch) == 0) return {};
  if (const auto* const found = find(flags); found != kBranchNames.end())
    return std::string(found->name);
  const auto* const ending = find(flags & ~trace::kTraceEnd);
  return ending == kBranchNames.end() ? "" : fmt::format("tr end  {}", ending->name);
}

// perf's number and words.
std::pair<int, std::string_view> error_of(trace::Gap gap) {
  using enum trace::Gap;
  switch (gap) {
    case BadPacket:
      return {3, "Bad packet"};
    case NoCode:
      return {5, "Failed to get instruction"};
    case Mismatch:
      return {6, "Trace doesn't match instruction"};
    case Overflow:
      return {7, "Overflow packet"};
    case Endless:
      return {10, "Never-ending loop"};
    default:
      return {8, "Lost trace data"};
  }
}

// A program may write a few letters rather than a number.
std::string_view letters_in(const uint64_t& value) {
  const std::string_view bytes = as_text(bytes_of(value));
  const std::string_view text = bytes.substr(0, bytes.find_last_not_of('\0') + 1);
  return std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; }) ? text : "";
}

}  // namespace

bool TraceText::is_in_graph(const resolve::ResolvedSample& sample) {
  const std::pair thread(sample.fields.tid, sample.task.vm != nullptr);
  const resolve::TraceDetail* const detail = sample.trace;
  if (const auto inside = graph_depths_.find(thread); inside != graph_depths_.end()) {
    if (!detail || detail->depth_before >= inside->second) return true;
    graph_depths_.erase(inside);
  }
  if (!detail || detail->depth_after <= detail->depth_before ||
      std::ranges::count(settings_.graph_functions, callee_of(sample).name) == 0) {
    return false;
  }
  graph_depths_[thread] = detail->depth_after;
  return true;
}

void TraceText::put_flags(const resolve::ResolvedSample& sample) {
  constexpr size_t kWidth = 21;
  const trace::FlowFlags flags = sample.trace ? sample.trace->step.flags : 0;
  std::string text = name_of_branch(flags);
  if (text.empty()) {
    for (size_t bit = 0; bit < trace::kFlagLetters.size(); ++bit) {
      if ((flags >> bit & 1) != 0) text += trace::kFlagLetters[bit];
    }
  } else if ((flags & trace::kInTransaction) != 0) {
    text = fmt::format("{:{}}(x)", text, kWidth - 3);
  }
  out_.print("  {:{}} ", text, kWidth);
}

// The bytes are those that the trace was decoded by, which no file need have.
void TraceText::put_instruction(const resolve::ResolvedSample& sample, Fields fields,
                                FrameText& frames) {
  if (!fields.has(Field::Insnlen) && !fields.has(Field::Insn) && !fields.has(Field::Disasm)) return;
  const Bytes code = sample.trace ? sample.trace->step.instruction.bytes() : Bytes();
  if (code.empty()) return out_.put(frames.instruction(sample.frame));
  if (fields.has(Field::Insnlen)) out_.print(" ilen: {}", code.size());
  if (fields.has(Field::Insn)) {
    out_.put(" insn:");
    for (const std::byte byte : code) {
      out_.put(' ');
      out_.hex(std::to_integer<unsigned>(byte), 2, '0');
    }
  }
  if (!fields.has(Field::Disasm)) return;
  const trace::FlowStep& step = sample.trace->step;
  out_.put("\t\t");
  out_.put(step.width == trace::CodeWidth::Bits16
               ? "(16-bit code)"
               : symbols::disassemble_one(code, step.from, step.width == trace::CodeWidth::Bits64));
}

void TraceText::put_branch(const resolve::ResolvedSample& sample, Fields fields,
                           FrameText& frames) {
  const auto put_place = [&](uint64_t address, resolve::FrameId frame) {
    out_.hex(address, 16);
    frames.put_description(frame, out_);
  };
  if (fields.has(Field::Callindent)) put_call_indent(sample, fields);
  if (fields.has(Field::Ip)) {
    out_.put(' ');
    put_place(sample.fields.ip, sample.frame);
  }
  if (fields.has(Field::Addr)) {
    out_.put(" => ");
    put_place(sample.fields.address, sample.trace->target);
  }
  if (fields.has(Field::Ipc)) put_speed(*sample.trace);
  put_instruction(sample, fields, frames);
}

TraceText::Callee TraceText::callee_of(const resolve::ResolvedSample& sample) {
  resolve::Symbolizer& symbolizer = store_.symbolizer();
  const auto name = [&](resolve::FrameId frame) {
    return symbolizer.name(symbolizer.site(frame).function);
  };
  const trace::FlowFlags flags = sample.trace->step.flags;
  if ((flags & (trace::kCall | trace::kTraceBegin)) != 0)
    return {name(sample.trace->target), sample.fields.address};
  if ((flags & (trace::kReturn | trace::kTraceEnd)) != 0)
    return {name(sample.frame), sample.fields.ip};
  return {};
}

void TraceText::put_call_indent(const resolve::ResolvedSample& sample, Fields fields) {
  if (fields.has(Field::Dso) && !fields.has(Field::Ip) && !fields.has(Field::Addr)) {
    const resolve::Dso* const dso = store_.stacks().frames[sample.frame].dso;
    const std::string_view path = dso ? std::string_view(*dso->description().path) : "[unknown]";
    out_.put('(');
    out_.left(path, settings_.path_width);
    out_.put(")\t");
  }
  const size_t start = out_.size();
  if (const auto [name, address] = callee_of(sample); !name.empty() || address != 0) {
    // A return stands under its call.
    const bool returns = (sample.trace->step.flags & trace::kReturn) != 0;
    out_.repeat(' ', 4 * (sample.trace->depth_after + (returns ? 1 : 0)));
    name.empty() ? out_.hex(address, 16) : out_.put(name);
  }
  // The column changes its width seldom, and when perf's does.
  const size_t width = out_.size() - start;
  if (width > indent_width_ || (width > 0 && width + 52 < indent_width_))
    indent_width_ = align_up(width + 4, 32);
  out_.repeat(' ', indent_width_ - width);
}

void TraceText::put_payload(const resolve::TraceDetail& detail) {
  constexpr size_t kWidth = 34;
  const uint64_t value = detail.step.value;
  std::string text;
  switch (detail.step.kind) {
    case trace::FlowStep::Kind::Write:
      text = fmt::format(" IP: {:d} payload: {} {} ", detail.step.from != 0, prefixed_hex(value),
                         letters_in(value));
      break;
    case trace::FlowStep::Kind::SyncPoint:
      text = " psb offs: " + prefixed_hex(value);
      break;
    case trace::FlowStep::Kind::Frequency:
      text =
          fmt::format(" cbr: {:2} freq: {:4} MHz ", value, (value * detail.bus_khz + 500) / 1000);
      if (const uint64_t nominal = detail.nominal_ratio; nominal != 0)
        text += fmt::format("({:3}%) ", (100 * value + nominal / 2) / nominal);
      break;
    default:
      return;
  }
  out_.left(text, kWidth);
}

void TraceText::put_speed(const resolve::TraceDetail& detail) {
  if (detail.cycles == 0 || detail.instructions == 0) return;
  const uint64_t hundredths = 100 * detail.instructions / detail.cycles;
  out_.print(" \t IPC: {}.{:02} ({}/{}) ", hundredths / 100, hundredths % 100, detail.instructions,
             detail.cycles);
}

void TraceText::put_error(const resolve::TraceError& error) {
  constexpr uint64_t kSecond = 1'000'000'000;
  const auto& [id, address, gap] = error;
  const auto [code, words] = error_of(gap);
  out_.put(" instruction trace error type 1 time ");
  id.time == 0 ? out_.put('0') : out_.print("{}.{:09}", id.time / kSecond, id.time % kSecond);
  out_.print(" cpu {} pid {} tid {} ip {} code {}: {}\n", id.cpu, id.pid, id.tid,
             prefixed_hex(address), code, words);
}

}  // namespace kvmprof::output
