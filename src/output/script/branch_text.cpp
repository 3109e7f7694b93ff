#include "script/branch_text.h"

#include "kvmprof/analysis/analysis_counters.h"
#include "kvmprof/analysis/annotate/listing.h"
#include "kvmprof/resolve/store/dso.h"

namespace kvmprof::output {
namespace {

std::string instruction_text(Fields fields, const symbols::Instruction& instruction) {
  if (fields.has(Field::Brstackdisasm)) return instruction.text;
  std::string text = "insn: ";
  for (const std::byte byte : instruction.bytes)
    text += fmt::format("{:02x} ", std::to_integer<unsigned>(byte));
  return text;
}

uint64_t offset_in_dso(const resolve::MappedAddress& end, const resolve::Frame& frame) {
  const bool in_kernel =
      frame.dso && perfdata::is_kernel(frame.mode) && frame.dso->kind() != resolve::Dso::Kind::File;
  return in_kernel ? end.address - end.mapping.start : frame.dso_offset;
}

}  // namespace

void BranchText::put_list(Fields fields, const resolve::ResolvedSample& sample) {
  if (!fields.has_any({Field::Brstack, Field::Brstacksym, Field::Brstackoff}) ||
      !sample.surroundings)
    return;
  const bool by_name = !fields.has(Field::Brstack) && fields.has(Field::Brstacksym);
  for (bool is_first = true;
       const auto& [source, target, flags] : sample.surroundings->branches()) {
    // perf runs the first name into the field before it.
    const bool touches = std::exchange(is_first, false) && out_.size() > 0 &&
                         out_.text().back() != ' ' && out_.text().back() != '\n';
    if (!by_name || touches) out_.put(' ');
    put_end(fields, source);
    out_.put('/');
    put_end(fields, target);
    out_.put(flags.predicted() ? "/P" : flags.mispredicted() ? "/M" : "/-");
    out_.put(flags.in_transaction() ? "/X" : "/-");
    out_.put(flags.aborted() ? "/A/" : "/-/");
    out_.decimal(flags.cycles());
    out_.put('/');
    out_.put(perfdata::kBranchKinds[flags.kind()]);
    out_.put(' ');
  }
}

void BranchText::put_end(Fields fields, const resolve::MappedAddress& end) {
  const resolve::Frame& frame = store_.stacks().frames[end.frame];
  if (fields.has(Field::Brstack) || !fields.has(Field::Brstacksym)) {
    out_.put("0x");
    out_.hex(fields.has(Field::Brstack) ? end.address : offset_in_dso(end, frame));
  } else {
    const auto [function, offset] = store_.symbolizer().site(end.frame);
    const std::string_view name = store_.symbolizer().name(function);
    name.empty() ? out_.put("[unknown]") : out_.print("{}+{:#x}", name, offset);
  }
  if (!fields.has(Field::Dso)) return;
  out_.put('(');
  out_.put(frame.dso ? std::string_view(*frame.dso->description().path) : "[unknown]");
  out_.put(')');
}

void BranchText::put_instructions(Fields fields, const resolve::ResolvedSample& sample) {
  if (!fields.has_any({Field::Brstackinsn, Field::Brstackinsnlen, Field::Brstackdisasm}) ||
      !sample.surroundings)
    return;
  std::vector<resolve::ResolvedBranch> branches = sample.surroundings->branches();
  if (branches.empty()) return;
  if (max_blocks_ > 0 && branches.size() > max_blocks_ + 1) branches.resize(max_blocks_ + 1);
  out_.put('\n');
  Walk walk{fields};
  put_block(walk, branches.back().source, branches.back(), false);
  const auto in_kernel = [&](const resolve::MappedAddress& end) {
    return perfdata::is_kernel(store_.stacks().frames[end.frame].mode);
  };
  for (size_t next = branches.size() - 1; next > 0; --next) {
    const resolve::MappedAddress& start = branches[next].target;
    // With user branches alone, Intel's CPUs still record the returns from the kernel.
    if (next > 1 && in_kernel(start) != in_kernel(branches[next - 1].source)) --next;
    put_block(walk, start, branches[next - 1], true);
  }
  const resolve::ResolvedBranch& latest = branches.front();
  if (latest.source.address != sample.fields.ip && !latest.flags.aborted())
    put_way_to_sample(walk, latest.target, sample);
}

void BranchText::put_block(Walk& walk, const resolve::MappedAddress& start,
                           const resolve::ResolvedBranch& branch, bool is_whole) {
  const Instructions block = instructions(start, branch.source.address);
  for (uint64_t address = start.address; const symbols::Instruction& instruction : block) {
    put_function(walk, start, address);
    if (address == branch.source.address)
      return put_branch(walk, branch, instruction, is_whole ? block.size() : 0);
    put_plain(walk, address, instruction);
    address += instruction.bytes.size();
  }
  if (!block.empty()) out_.put("\tmismatch of LBR data and executable\n");
}

// The registers may lack the last branches before a sample.
void BranchText::put_way_to_sample(Walk& walk, const resolve::MappedAddress& start,
                                   const resolve::ResolvedSample& sample) {
  constexpr uint64_t kLookAhead = 128;
  const uint64_t ip = sample.fields.ip;
  const Instructions way =
      instructions(start, ip < start.address ? start.address + kLookAhead : ip);
  if (way.empty()) {
    const resolve::MappedAddress own = sample.surroundings->find(ip);
    for (const symbols::Instruction& instruction : instructions(own, ip)) {
      put_function(walk, own, ip);
      put_plain(walk, ip, instruction);
    }
    return;
  }
  put_function(walk, start, start.address);
  for (uint64_t address = start.address; const symbols::Instruction& instruction : way) {
    put_plain(walk, address, instruction);
    if (instruction.branches && address != ip) return out_.put("\t... not reaching sample ...\n");
    address += instruction.bytes.size();
  }
}

void BranchText::put_function(Walk& walk, const resolve::MappedAddress& start, uint64_t address) {
  resolve::Symbolizer& symbolizer = store_.symbolizer();
  resolve::Frame code = store_.stacks().frames[start.frame];
  code.dso_offset += address - start.address;
  const resolve::FrameId frame = store_.stacks().frames.intern(code);
  const auto [function, offset] = symbolizer.site(frame);
  if (symbolizer.name(function).empty() || std::exchange(walk.function, function) == function)
    return;
  out_.print("\t{}", symbolizer.name(function));
  if (offset != 0) out_.print("+{}", offset);
  out_.put(':');
  if (walk.fields.has(Field::Srcline)) {
    const resolve::InlineFrame level = symbolizer.own_level(frame, resolve::Lines::Read);
    if (level.file) out_.print("\t{}:{}", *level.file, level.line);
  }
  out_.put('\n');
}

void BranchText::put_plain(const Walk& walk, uint64_t address,
                           const symbols::Instruction& instruction) {
  out_.print("\t{:016x}\t{}", address, instruction_text(walk.fields, instruction));
  if (walk.fields.has(Field::Brstackinsnlen)) out_.print("\tilen: {}", instruction.bytes.size());
  out_.put('\n');
}

void BranchText::put_branch(Walk& walk, const resolve::ResolvedBranch& branch,
                            const symbols::Instruction& instruction, size_t block_length) {
  out_.print("\t{:016x}\t{:30}\t", branch.source.address,
             instruction_text(walk.fields, instruction));
  if (walk.fields.has(Field::Brstackinsnlen)) out_.print("ilen: {}\t", instruction.bytes.size());
  const perfdata::BranchFlags flags = branch.flags;
  out_.print("#{}{}{}{}", flags.predicted() ? " PRED" : "", flags.mispredicted() ? " MISPRED" : "",
             flags.in_transaction() ? " INTX" : "", flags.aborted() ? " ABORT" : "");
  walk.cycles += flags.cycles();
  if (flags.cycles() > 0) out_.print(" {} cycles [{}]", flags.cycles(), walk.cycles);
  if (flags.cycles() > 0 && block_length > 0) {
    out_.print(" {:.2f} IPC",
               static_cast<float>(block_length) / static_cast<float>(flags.cycles()));
  }
  out_.put('\n');
}

BranchText::Instructions BranchText::instructions(const resolve::MappedAddress& start,
                                                  uint64_t last) {
  constexpr uint64_t kLongestBlock = 16 << 10;
  constexpr size_t kMostListed = 1 << 20;
  const resolve::Frame frame = store_.stacks().frames[start.frame];
  const uint64_t size = last - start.address + 1;
  if (!frame.dso || last < start.address || size > kLongestBlock) return {};
  if (listed_instructions_ > kMostListed) {
    listed_.clear();
    listed_instructions_ = 0;
  }
  const auto [known, is_new] = listed_.try_emplace(std::pair(start.frame, size));
  if (!is_new) return known->second;
  analysis::Listing listing =
      analysis::list_code(*frame.dso, range_of(frame.dso_offset, size),
                          symbols::AssemblySyntax::Att, store_.symbolizer());
  if (!listing.why_none.empty()) {
    store_.diagnostics().count(analysis::kNoInstructions, *frame.dso->description().path,
                               listing.why_none);
  }
  listed_instructions_ += listing.instructions.size();
  return known->second = std::move(listing.instructions);
}

}  // namespace kvmprof::output
