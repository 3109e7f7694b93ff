#include "browser/outline_file.h"

#include <fcntl.h>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/sudo.h"
#include "kvmprof/base/text.h"
#include "kvmprof/base/text_buffer.h"

namespace kvmprof::tui {
namespace {

constexpr int kMostFiles = 8192;

UniqueFd create_if_new(const std::string& name) {
  const CallersRights rights;
  return UniqueFd(open(name.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
}

void write_lines(Outline& outline, int fd) {
  Output out(fd);
  outline.visit_all([&](OutlineNode& node, bool /*at_cursor*/) {
    const OutlineNode::Text text = node.text();
    out.print("{:{}}{}{}{}\n", "", text.indent, node.sign(), text.figures, printable(text.label));
    out.flush_if_full();
  });
  out.flush();
}

}  // namespace

std::string save_outline(Outline& outline) {
  for (int number = 0;; ++number) {
    std::string name = fmt::format("perf.hist.{}", number);
    const UniqueFd file = create_if_new(name);
    if (file) {
      write_lines(outline, file.get());
      return name;
    }
    if (errno != EEXIST || number == kMostFiles) fail_errno("cannot create {}", name);
  }
}

}  // namespace kvmprof::tui
