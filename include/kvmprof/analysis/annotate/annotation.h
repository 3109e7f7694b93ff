// The instructions of a function, each with the samples that fell on it.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "kvmprof/analysis/annotate/source_files.h"
#include "kvmprof/analysis/samples/profile.h"
#include "kvmprof/symbols/disasm/assembly_syntax.h"

namespace kvmprof::analysis {

struct Listing;

// What an instruction's percentage is made of.
struct PercentType {
  bool global = false;   // a share of all the event's samples, rather than of the function's
  bool by_hits = false;  // rather than by periods
};

struct AnnotationSettings {
  symbols::AssemblySyntax syntax = symbols::AssemblySyntax::Att;
  bool source = true;
  std::string symfs;   // the root under which source files are opened
  std::string prefix;  // takes the place of any root, and of a path's first `stripped_folders`
  size_t stripped_folders = 0;
  bool encodings = false;
  PercentType percent_type;
};

struct AnnotatedLine {
  // A line of source stands above the instructions that came from it, and has no samples.
  enum class Kind : uint8_t { Instruction, Source };

  Kind kind = Kind::Instruction;
  uint64_t address = 0;  // as the ELF file has it
  std::string text;      // printable and without tabs; "FILE:LINE" when the source is not at hand
  std::string encoding;  // if asked for, the bytes as a column that ends in a blank
  Name file = nullptr;   // none without debug information
  uint32_t line = 0;
  Counts tally;
};

struct Annotation {
  double share_of(const Counts& counts) const;

  resolve::FunctionId function{};  // the one whose code this is, so never an inlined one
  Name path = nullptr;             // of its file
  Counts total;
  PercentType percent_type;
  Counts whole;  // what is 100%
  std::vector<AnnotatedLine> lines;
  std::string why_no_code;  // when there are no lines: the cause and the remedy
};

// The samples of one function in one build of its file.
struct SampledFunction {
  // By its mangled or its shown name.
  bool is_called(std::string_view name, resolve::Symbolizer& symbolizer) const;
  bool is_same_code(const SampledFunction& other) const;

  resolve::FunctionId function{};
  const resolve::Dso* dso = nullptr;
  uint64_t dso_offset = 0;
  Counts total;
  Counts of_event;
  std::map<uint64_t, Counts> by_offset;
};

// The heaviest first.
std::vector<SampledFunction> sampled_functions(const Profile& profile, size_t event,
                                               resolve::SymbolStore& store);

// Holds the source files that it has read. For one thread, once the recording is read.
class Annotator {
 public:
  Annotator(resolve::SymbolStore& store, AnnotationSettings settings);

  Annotation annotate(const SampledFunction& sampled);
  // Takes the function of any row: one that has samples only in its callees shows its code with no
  // samples, and an inlined one shows the function that it became part of. Of several builds
  // that share the row, it shows the heaviest.
  Annotation annotate(const Profile& profile, size_t event, resolve::FunctionId function);

 private:
  void add_lines(const Listing& listing, const SampledFunction& sampled, Annotation& annotation);

  resolve::SymbolStore& store_;
  AnnotationSettings settings_;
  SourceFiles sources_;
};

}  // namespace kvmprof::analysis
