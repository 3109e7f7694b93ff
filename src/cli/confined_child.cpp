#include "confined_child.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "kvmprof/base/error.h"
#include "kvmprof/base/os/file.h"
#include "kvmprof/base/os/own_program.h"
#include "kvmprof/kvm/confinement.h"

namespace kvmprof::cli {
namespace {

// The child writes any number of notes, and then its text or its failure.
enum class ChildsWord : uint8_t { Note, Text, Failure };

void answer(int fd, ChildsWord kind, std::string_view payload) {
  ByteBuffer header;
  ByteWriter(header).u8(static_cast<uint8_t>(kind));
  ByteWriter(header).u64(payload.size());
  if (!write_fully(fd, header) || !write_fully(fd, as_bytes(payload))) _exit(1);
}

[[noreturn]] void be_the_child(int fd, ParsedInput input,
                               const std::function<void(TextBuffer&, Diagnostics&)>& parse) {
  try {
    close_descriptors_but(std::array{fd, input.file});
    Diagnostics diagnostics(
        [fd](const Diagnostic& told) { answer(fd, ChildsWord::Note, told.pack()); });
    kvm::confine(kvm::Duty::Reading, input.vmm, diagnostics);
    TextBuffer text;
    parse(text, diagnostics);
    answer(fd, ChildsWord::Text, text.text());
  } catch (const std::bad_alloc&) {
    answer(fd, ChildsWord::Failure, "the process that read the guest is out of memory");
  } catch (const std::exception& error) {
    answer(fd, ChildsWord::Failure, error.what());
  }
  _exit(0);
}

}  // namespace

std::string run_confined(ParsedInput input, Diagnostics& diagnostics,
                         const std::function<void(TextBuffer&, Diagnostics&)>& parse) {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) fail_errno("cannot create a pipe");
  const UniqueFd reading_end(ends[0]);
  UniqueFd writing_end(ends[1]);
  const int child = fork();
  if (child < 0) fail_errno("cannot start a process to read the guest");
  if (child == 0) be_the_child(writing_end.get(), input, parse);
  writing_end = {};

  ByteBuffer answers;
  ByteBuffer chunk(size_t{64} << 10);
  while (const size_t size = read_fully(reading_end.get(), chunk).value_or(0)) {
    ByteWriter(answers).bytes(Bytes(chunk).first(size));
  }
  waitpid(child, nullptr, 0);
  for (ByteReader reader(answers);;) {
    const auto kind = static_cast<ChildsWord>(reader.u8());
    const Bytes payload = reader.bytes(reader.u64());
    if (!reader.ok()) fail("the process that read the guest was killed or crashed");
    if (kind == ChildsWord::Text) return std::string(as_text(payload));
    if (kind == ChildsWord::Failure) throw Error(std::string(as_text(payload)));
    diagnostics.take(Diagnostic::unpack(payload));
  }
}

}  // namespace kvmprof::cli
