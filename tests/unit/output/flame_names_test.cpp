#include "flame/flame_names.h"

#include <gtest/gtest.h>

namespace kvmprof::output {
namespace {

TEST(FlameNames, APathKeepsItsLastPart) {
  const std::pair<std::string_view, std::string_view> names[] = {
      {"JS:*hot /home/ann/app/a.js:1:20", "JS:*hot a.js:1:20"},
      {"JS:~ /home/ann/My Files (old)/@scope/a b.js:1:1", "JS:~ a b.js:1:1"},
      {"JS:^f file:///home/ann/a.mjs:3:4", "JS:^f a.mjs:3:4"},
      {"JS:f https://example.org:8080/app/a.js:3", "JS:f a.js:3"},
      {"JS:f /srv/2030-01-01T10:30/a.js:3", "JS:f a.js:3"},
      {"JS:f lib/deep/a.js:3", "JS:f a.js:3"},
      {"py::Job.run:/opt/venv/lib/job.py", "py::Job.run:job.py"},
      {"py::f:/home/ann/job.py", "py::f:job.py"},
      {"py::<module>:../ann/job", "py::<module>:job"},
      {"block in run@/srv/app/job.rb:7", "block in run@job.rb:7"},
      {"TRACE-1$/var/www/index.php$3", "TRACE-1$index.php$3"},
      {"Lorg/app/Job;::run (file:/opt/app/Job.java:7)", "Lorg/app/Job;::run (Job.java:7)"},
      {R"(JS:f C:\Program Files (x86)\app\a.js:1)", "JS:f a.js:1"},
      {R"(JS:f D:\xampp\a.js:1)", "JS:f a.js:1"},
      {R"(JS:f \\server\share\a.js:1)", "JS:f a.js:1"},
      {R"(load "/home/ann/a b/c.lua" for net/http)", R"(load "c.lua" for net/http)"},
      {"run<(lambda at /src/a.cc:1:2), (lambda at /src/b.cc:3:4)>",
       "run<(lambda at a.cc:1:2), (lambda at b.cc:3:4)>"},
      {"/home/ann/a.js /home/ann/b.js", "a.js b.js"},
      {R"(JS:f /home/ann/a\xff.js:1)", R"(JS:f a\xff.js:1)"}};
  for (const auto& [whole, shared] : names) EXPECT_EQ(without_folders(whole), shared);
}

TEST(FlameNames, OtherSlashesStay) {
  for (const std::string_view name :
       {"operator/", "Ratio::operator/=(Ratio const&)", "std::operator/(path const&, path const&)",
        "half<(4)/(2)>", "net/http.(*conn).serve", "slices.Sort[net/http.Header,io/fs.File]",
        "github.com/ann/tool.js", "java/lang/String", "Ljava/lang/String;::charAt",
        "void Job$$Lambda/0x00007f.run()", "kworker/0:1", "$lists:map/2", "Vector::/(a, b)",
        "JS:~load node:internal/modules/cjs/loader:1:2", "RegExp:/api/(.*)/x", "/"}) {
    EXPECT_EQ(without_folders(name), name);
  }
}

}  // namespace
}  // namespace kvmprof::output
