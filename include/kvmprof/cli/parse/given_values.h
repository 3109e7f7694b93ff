#pragma once

#include <string>
#include <vector>

namespace kvmprof::cli {

// What an option's value, or one part of it, does to a setting.
struct Assignment {
  std::string text;
  std::string aspect;  // the part of the setting that it concerns; empty for the whole
  bool adds = false;   // earlier values still hold
};

// The values of a whole command line, before and after the command's name, to tell which of them a
// later one has replaced.
class GivenValues {
 public:
  struct Replaced {
    std::string earlier;  // such as "-i a.data"
    std::string later;
  };

  void add(std::string setting, std::string option, Assignment assignment);
  // In the order typed. A value that holds in the end, or an empty one, is not among them.
  std::vector<Replaced> replaced() const;

 private:
  struct Given : Assignment {
    std::string setting;
    std::string option;
  };

  std::vector<Given> given_;
};

}  // namespace kvmprof::cli
