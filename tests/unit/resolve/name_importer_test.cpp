#include "kvmprof/resolve/merge/name_importer.h"

#include <gtest/gtest.h>

#include "fake_samples.h"

namespace kvmprof::resolve {
namespace {

struct ImportedSample {
  Task task;
  FrameId frame;
  StackId stack;
};

class NameImporterTest : public testing::Test {
 public:
  // The source is gone when this returns.
  static std::vector<ImportedSample> import(const std::string& host,
                                            const std::vector<FakeSample>& all, MergedStore& to) {
    FakeSamples samples;
    samples.metadata.hostname = host;
    for (const FakeSample& sample : all) samples.add(sample);
    NameImporter importer(samples.store(), to);
    std::vector<ImportedSample> imported;
    SampleVisitor sink([&](const ResolvedSample& sample) {
      imported.push_back({importer.import(sample.task), importer.import(sample.frame),
                          importer.import(sample.stack)});
    });
    samples.run(sink);
    return imported;
  }

  FunctionId function_of(const ImportedSample& sample) {
    return merged.store().symbolizer().site(sample.frame).function;
  }

  static std::string text_of(StackId stack, SymbolStore& store) {
    std::string text;
    store.stacks().for_each_frame(stack, [&](FrameId frame) {
      const FunctionId function = store.symbolizer().levels(frame, Lines::Skip).back().function;
      text += fmt::format("{}!{};", *store.symbolizer().function(function).dso,
                          store.symbolizer().name(function));
    });
    return text;
  }

  perfdata::Metadata metadata;
  Workers workers{1};
  Diagnostics diagnostics;
  MergedStore merged{metadata, {}, Lines::Skip, workers, diagnostics};
};

TEST_F(NameImporterTest, FunctionsMergeByNameAndNotByAddress) {
  // Each source lays its functions out in the order of their first use.
  const auto first = import("a", {{.stack = {"read", "main"}}}, merged);
  const auto second =
      import("b", {{.stack = {"write", "main"}}, {.stack = {"read", "main"}, .offset = 9}}, merged);
  EXPECT_EQ(first[0].stack, second[1].stack);
  EXPECT_EQ(text_of(first[0].stack, merged.store()), "app!read;app!main;");
  EXPECT_EQ(text_of(second[0].stack, merged.store()), "app!write;app!main;");
}

TEST_F(NameImporterTest, WithLinesAFrameKeepsItsOffset) {
  MergedStore exact(metadata, {}, Lines::Read, workers, diagnostics);
  const auto samples = import("a", {{.offset = 4}, {.offset = 9}}, exact);
  Symbolizer& symbolizer = exact.store().symbolizer();
  EXPECT_EQ(symbolizer.site(samples[0].frame).function, symbolizer.site(samples[1].frame).function);
  EXPECT_EQ(symbolizer.site(samples[1].frame).offset, 9U);
}

TEST_F(NameImporterTest, PidsLeaveTheNamesOfKernelsAndGeneratedCode) {
  const auto first =
      import("a", {{.stack = {"[guest.kernel.kallsyms.7]!idle", "[JIT] tid 7!loop"}, .vm = "web1"}},
             merged);
  const auto second =
      import("b",
             {{.stack = {"db"}, .vm = "db"},
              {.stack = {"[guest.kernel.kallsyms.8]!idle", "[JIT] tid 8!loop"}, .vm = "web1"}},
             merged);
  EXPECT_EQ(text_of(first[0].stack, merged.store()), "[guest.kernel.kallsyms]!idle;[JIT]!loop;");
  EXPECT_EQ(first[0].stack, second[1].stack);
  EXPECT_EQ(first[0].task.vm, second[1].task.vm);  // under another pid
  EXPECT_NE(first[0].task.vm, second[0].task.vm);  // under the same
}

TEST_F(NameImporterTest, AnUnnamedAddressWithoutABuildIdHoldsForOneHost) {
  const std::vector<FakeSample> unnamed = {{.stack = {"app!"}}};
  const FunctionId on_a = function_of(import("a", unnamed, merged)[0]);
  EXPECT_EQ(function_of(import("a", unnamed, merged)[0]), on_a);
  EXPECT_NE(function_of(import("b", unnamed, merged)[0]), on_a);
}

TEST_F(NameImporterTest, OnlyWhatIsNewTakesRoom) {
  const std::vector<FakeSample> samples = {{.stack = {"read", "main"}, .vm = "web1"}};
  import("a", samples, merged);
  const size_t bytes = merged.bytes();
  import("b", samples, merged);
  EXPECT_EQ(merged.bytes(), bytes);
  import("a", {{.stack = {std::string(5000, 'f')}}}, merged);
  EXPECT_GT(merged.bytes(), bytes + 5000);
}

TEST_F(NameImporterTest, AMergedStoreCanBeASource) {
  const auto samples = import("a", {{.stack = {"read", "lib!", "main"}}}, merged);
  MergedStore later(metadata, {}, Lines::Skip, workers, diagnostics);
  const StackId stack = NameImporter(merged.store(), later).import(samples[0].stack);
  EXPECT_EQ(text_of(stack, later.store()), "app!read;lib!;app!main;");
}

}  // namespace
}  // namespace kvmprof::resolve
