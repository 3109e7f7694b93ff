#pragma once

#include <string>
#include <vector>

#include "kvmprof/base/os/file.h"
#include "kvmprof/cli/command.h"

namespace kvmprof::cli {

inline constexpr Placeholder kInputOperands{"[FILE|DIR...]", Completion::File};

// The recordings that -i and the operands name, in that order, each once. A folder stands for the
// recordings in it, unless it is one itself. What is passed over gets a note.
class InputList {
 public:
  // `input` is the value of -i, or empty. Without it and without operands the list is empty, and
  // the command reads its default. Throws Error for a missing file and a folder of no recordings.
  InputList(const std::string& input, const Arguments& operands, Messages& messages);

  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  // The path to open now, on any thread: a recorder renames its file when it begins the next.
  std::string operator[](size_t index) const;

 private:
  struct Entry {
    std::string path;
    UniqueFd unfinished;  // the file, if it may still be written
  };

  void add_folder(const std::string& folder, Messages& messages);
  void drop_repeats(Messages& messages);

  std::vector<Entry> entries_;
};

}  // namespace kvmprof::cli
