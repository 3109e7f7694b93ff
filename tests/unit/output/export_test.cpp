#include <sys/mman.h>
#include <zlib.h>

#include <nlohmann/json.hpp>

#include <gtest/gtest.h>
#include <protozero/pbf_reader.hpp>

#include "kvmprof/base/error.h"
#include "kvmprof/output/export/export_formats.h"
#include "kvmprof/output/output_counters.h"

#include "fake_samples.h"

namespace kvmprof::output {
namespace {

using nlohmann::json;

class ExportTest : public testing::Test {
 protected:
  std::string exported(FakeSamples& samples, decltype(&write_folded) write,
                       ExportFile::Packing packing = ExportFile::Packing::Plain) const {
    analysis::SampleSelection selection(samples, {}, {});
    ExportFile out(path_, packing);
    write(selection, {}, out);
    out.finish();
    return read_file(path_);
  }

  UniqueFd memory_{memfd_create("export", MFD_CLOEXEC)};
  std::string path_ = fmt::format("/proc/self/fd/{}", memory_.get());
};

TEST_F(ExportTest, FoldedHasEachStackOnceInTheOrderOfNames) {
  FakeSamples samples;
  samples.add({.stack = {"write", "main"}}).add({.stack = {"libc!read", "main"}}, 2);
  samples.add({.stack = {"libother!read", "main"}}).add({.stack = {"main"}}, 4);
  EXPECT_EQ(exported(samples, write_folded), "app;main 4\napp;main;read 3\napp;main;write 1\n");
}

TEST_F(ExportTest, FoldedEscapesWhatReadersTakeForSyntax) {
  FakeSamples samples;
  samples.add({.stack = {"step 2", "a;b"}, .comm = "#job"});
  EXPECT_EQ(exported(samples, write_folded), "\\x23job;a\\x3bb;step\\x202 1\n");
}

TEST_F(ExportTest, FoldedStartsWithTheEventIfThereAreSeveral) {
  FakeSamples samples({"cycles", "faults"});
  samples.add({.event = 0}).add({.event = 1}, 2);
  EXPECT_EQ(exported(samples, write_folded), "cycles;app;main 1\nfaults;app;main 2\n");
  EXPECT_EQ(samples.diagnostics.times(kFoldedWithEvents.name), 1U);
}

TEST_F(ExportTest, GzipHoldsTheSameText) {
  FakeSamples samples;
  samples.add({}, 3);
  EXPECT_TRUE(exported(samples, write_folded, ExportFile::Packing::Gzip).starts_with("\x1f\x8b"));
  const CHandle<gzFile_s, gzclose> file(gzopen(path_.c_str(), "rb"));
  std::string text(100, '\0');
  text.resize(gzfread(text.data(), 1, text.size(), file.get()));
  EXPECT_EQ(text, "app;main 3\n");
}

TEST_F(ExportTest, AFullDeviceIsAnError) {
  for (const auto packing : {ExportFile::Packing::Plain, ExportFile::Packing::Gzip}) {
    ExportFile out("/dev/full", packing);
    out.put("text");
    EXPECT_THROW(out.finish(), Error);
  }
}

// The numbers of the fields are those of profile.proto.
std::vector<std::string> proto_fields(const std::string& message, uint32_t tag) {
  std::vector<std::string> fields;
  for (protozero::pbf_reader reader(message); reader.next(tag);)
    fields.push_back(reader.get_string());
  return fields;
}

uint64_t proto_number(const std::string& message, uint32_t tag) {
  protozero::pbf_reader reader(message);
  return reader.next(tag) ? reader.get_uint64() : 0;
}

std::vector<uint64_t> proto_numbers(const std::string& message, uint32_t tag) {
  protozero::pbf_reader reader(message);
  if (!reader.next(tag)) return {};
  const auto numbers = reader.get_packed_uint64();
  return {numbers.begin(), numbers.end()};
}

TEST_F(ExportTest, PprofHasTheStackTheValuesAndTheGuestsLabels) {
  FakeSamples samples;
  samples.add({.stack = {"read", "main"},
               .comm = "nginx",
               .vm = "web1",
               .vcpu = 0,
               .guest_pid = 7,
               .period = 50},
              2);
  const std::string profile = exported(samples, write_pprof);
  const std::vector<std::string> strings = proto_fields(profile, 6);
  std::map<uint64_t, std::string> functions;
  for (const auto& function : proto_fields(profile, 5))
    functions[proto_number(function, 1)] = strings.at(proto_number(function, 2));
  std::map<uint64_t, std::string> locations;
  for (const auto& location : proto_fields(profile, 4))
    locations[proto_number(location, 1)] =
        functions.at(proto_number(proto_fields(location, 4).at(0), 1));

  ASSERT_EQ(proto_fields(profile, 2).size(), 1U);
  const std::string sample = proto_fields(profile, 2).front();
  std::string stack;
  for (const uint64_t id : proto_numbers(sample, 1)) stack += locations.at(id) + " ";
  EXPECT_EQ(stack, "read main ");
  EXPECT_EQ(proto_numbers(sample, 2), (std::vector<uint64_t>{2, 100}));
  std::string labels;
  for (const auto& label : proto_fields(sample, 3))
    labels += fmt::format("{}={} ", strings.at(proto_number(label, 1)),
                          strings.at(proto_number(label, 2)));
  EXPECT_EQ(labels, "vm=web1 owner=web1 side=guest comm=nginx vcpu=0 pid=200 guest_pid=7 ");
}

TEST_F(ExportTest, FirefoxHasATrackForEachThreadWithItsOwnTables) {
  FakeSamples samples;
  samples.add({.stack = {"libc!read", "main"}, .time = 2'000'500}).add({.time = 1'000'000});
  samples.add({.stack = {"libc!read"}, .tid = 201, .vm = "web1", .vcpu = 3, .time = 3'000'000});
  const json profile = json::parse(exported(samples, write_firefox));
  EXPECT_EQ(profile["meta"]["categories"][0].dump(),
            R"({"color":"grey","name":"Other","subcategories":["Other"]})");
  ASSERT_EQ(profile["threads"].size(), 2U);

  const json& host = profile["threads"][0];
  EXPECT_EQ(host["name"], "GeckoMain");
  EXPECT_EQ(host["samples"], json::parse(R"({"schema": {"stack": 0, "time": 1, "responsiveness": 2},
                                             "data": [[0, 1, 0], [1, 2.0005, 0]]})"));
  EXPECT_EQ(host["stackTable"]["data"].dump(), "[[null,0],[0,1]]");
  EXPECT_EQ(host["stringTable"].dump(), R"j(["main (in app)","read (in libc)"])j");
  EXPECT_EQ(profile["threads"][1]["name"], "web1 vCPU 3");
  EXPECT_EQ(profile["threads"][1]["stackTable"]["data"].dump(), "[[null,0]]");
}

TEST_F(ExportTest, NoNameBreaksFirefoxsSyntax) {
  for (const auto& [name, shown] :
       {std::pair("\n", "\\x0a"), {"\\n", "\\n"}, {"\"\\n", "\"\\n"}, {"\xff", "\\xff"}}) {
    FakeSamples samples;
    samples.metadata.hostname = name;
    samples.add({.stack = {name}});
    const json profile = json::parse(exported(samples, write_firefox));
    EXPECT_EQ(profile["meta"]["product"], shown);
    EXPECT_EQ(profile["threads"][0]["stringTable"][0], std::string(shown) + " (in app)");
  }
}

}  // namespace
}  // namespace kvmprof::output
