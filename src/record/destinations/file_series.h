#pragma once

#include <chrono>
#include <deque>
#include <tuple>

#include "kvmprof/base/diagnostics.h"
#include "kvmprof/base/os/draft.h"
#include "kvmprof/base/os/output_file.h"
#include "kvmprof/record/record_settings.h"

namespace kvmprof::record {

// The names of the files of --switch-output. Others may use the folder meanwhile, so no name is
// trusted: a file is renamed or deleted only if it is the one that this run made, and no name is
// taken from another file. Under sudo, all happens with the caller's rights.
class FileSeries {
 public:
  // `first` is the file in progress, which has or will have the name `path`.
  FileSeries(std::string path, int first, std::optional<uint64_t> max_files,
             Diagnostics& diagnostics);

  // Whether something else has cut the file in progress short, or has added to it.
  bool was_overwritten() const;
  // Leaves such a file to whoever did that.
  void disown();
  // Gives the finished file in progress its time, and deletes the oldest if there are too many.
  void put_aside();

  // Makes the next file, as yet without a name. No descriptor, with errno set, on failure.
  UniqueFd prepare_next();
  // Makes that the file in progress.
  void begin_next();

  const std::string& path() const { return path_; }
  // Of the file that was last put aside.
  const std::string& last_name() const { return last_name_; }
  // Of all finished files, for the closing line.
  std::string description() const;

 private:
  // A device, an inode, a size and a time of change. An inode's number is soon used again.
  using Fingerprint = std::tuple<dev_t, ino_t, off_t, time_t, long>;
  struct Finished {
    std::string name;
    std::optional<Fingerprint> fingerprint;
  };

  static std::optional<Fingerprint> fingerprint_of(int folder_or_file, const std::string& name);
  bool names_current(const std::string& name) const;
  std::string find_current() const;
  bool make_draft(std::optional<Draft>& draft);
  std::string take_stamped_name(const std::string& stem,
                                const std::function<bool(const std::string&)>& take);
  void restore_current();
  void keep(const std::string& name, int file);

  std::string path_;
  std::string absolute_path_;  // as of the start
  std::optional<uint64_t> max_files_;
  Diagnostics& diagnostics_;
  UniqueFd current_;  // shares its position with the writer's descriptor
  std::string current_name_;
  std::string last_name_;
  std::optional<Draft> next_;
  std::deque<Finished> kept_;
  uint64_t finished_files_ = 0;
  uint64_t deleted_files_ = 0;
  std::chrono::system_clock::time_point last_stamp_;
};

// Null unless finished files are to get the time into their names. Call it before the output's
// descriptor is taken.
std::unique_ptr<FileSeries> make_series(const RecordSettings& settings, const OutputFile& first,
                                        Diagnostics& diagnostics);

}  // namespace kvmprof::record
