// Under sudo, root's rights serve to look. What kvmprof writes, it writes as the calling user.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace kvmprof::inline base {

struct SudoCaller {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
  std::string name;  // the number, for a user without an account
  std::string home;  // empty for such a user
};

// Nothing unless we are root, and sudo says that another user made us so.
const std::optional<SudoCaller>& sudo_caller();

// Gives the calling thread the rights of sudo's caller, and no others, while the object lives.
// Has no effect without sudo, or inside another CallersRights. The destructor leaves errno alone.
class CallersRights {
 public:
  CallersRights();
  CallersRights(const CallersRights&) = delete;
  CallersRights& operator=(const CallersRights&) = delete;
  ~CallersRights() { restore(); }

 private:
  struct Former {
    gid_t gid = 0;
    std::vector<gid_t> groups;
    int death_signal = 0;
  };

  void restore() const;

  std::optional<Former> former_;
};

}  // namespace kvmprof::inline base
