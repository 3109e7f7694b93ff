#pragma once

#include <string>
#include <vector>

#include "kvmprof/perfdata/header/metadata.h"

#include "options/reading/input_list.h"

namespace kvmprof::cli {

// What --label and --on-host ask of a recording. One that lacks it is not read at all.
struct InputConditions {
  void declare_labels(Options& options);
  void declare_hosts(Options& options);
  // For "KEY=VALUE". Throws UsageError.
  void add_label(std::string_view text);

  bool empty() const { return labels.empty() && hosts.empty(); }
  // It must have each key, with any of the values given for that.
  bool hold_for(const perfdata::Metadata& metadata) const;
  // As options.
  std::string text() const;

  std::vector<perfdata::RecordingLabel> labels;
  std::vector<std::string> hosts;
};

// The recordings that a command is to take as one.
class ChosenInputs {
 public:
  // Throws Error if none of those that `paths` name meets the conditions.
  ChosenInputs(const Arguments& paths, const InputConditions& conditions, Messages& messages);

  size_t size() const { return chosen_.size(); }
  bool are_several() const { return size() > 1; }
  std::string operator[](size_t index) const { return list_[chosen_[index]]; }
  // For messages and titles. Of a single recording it is the path.
  const std::string& name() const { return name_; }
  // Whether this file is among those named, even if the conditions left it out.
  bool lists(const std::string& path) const;
  // Throws UsageError if there are several and `is_asked`, since `what` needs a single recording.
  void refuse_if(bool is_asked, std::string_view what) const;

 private:
  InputList list_;
  std::vector<size_t> chosen_;
  std::string name_;
};

// What -i and the operands name, or else the default input.
Arguments input_paths(const std::string& input, const Arguments& operands, const Context& context);

}  // namespace kvmprof::cli
