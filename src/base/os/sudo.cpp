#include "kvmprof/base/os/sudo.h"

#include <grp.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "kvmprof/base/error.h"
#include "kvmprof/base/text.h"

namespace kvmprof::inline base {
namespace {

constexpr id_t kUnchanged = static_cast<id_t>(-1);

std::optional<id_t> id_in(const char* variable) {
  const char* const text = std::getenv(variable);
  const std::optional<id_t> id = text ? parse_integer<id_t>(text) : std::nullopt;
  return id == kUnchanged ? std::nullopt : id;
}

std::vector<gid_t> groups_of(const char* user, gid_t first) {
  std::vector<gid_t> groups;
  int count = 0;
  while (getgrouplist(user, first, groups.data(), &count) < 0) {
    groups.resize(static_cast<size_t>(count));
  }
  groups.resize(static_cast<size_t>(count));
  return groups;
}

std::vector<gid_t> own_groups() {
  std::vector<gid_t> groups(static_cast<size_t>(std::max(getgroups(0, nullptr), 0)));
  if (getgroups(static_cast<int>(groups.size()), groups.data()) < 0) groups.clear();
  return groups;
}

std::optional<SudoCaller> find_caller() {
  std::optional<id_t> uid = id_in("SUDO_UID");
  std::optional<id_t> gid = id_in("SUDO_GID");
  // hotspot records through pkexec, which tells only the user.
  if (const std::optional<id_t> other = uid ? std::nullopt : id_in("PKEXEC_UID")) {
    if (const passwd* const account = getpwuid(*other)) {
      uid = other;
      gid = account->pw_gid;
    }
  }
  if (geteuid() != 0 || !uid || !gid || *uid == 0) return std::nullopt;
  SudoCaller caller{.uid = *uid, .gid = *gid, .name = std::to_string(*uid)};
  if (const passwd* const account = getpwuid(*uid)) {
    caller.name = account->pw_name;
    caller.home = account->pw_dir;
    caller.groups = groups_of(caller.name.c_str(), account->pw_gid);
  }
  return caller;
}

// The C library's functions would change every thread.
bool set_thread_user(uid_t uid) { return syscall(SYS_setresuid, kUnchanged, uid, kUnchanged) == 0; }

bool set_thread_groups(gid_t gid, const std::vector<gid_t>& groups) {
  return syscall(SYS_setgroups, groups.size(), groups.data()) == 0 &&
         syscall(SYS_setresgid, kUnchanged, gid, kUnchanged) == 0;
}

}  // namespace

const std::optional<SudoCaller>& sudo_caller() {
  static const std::optional<SudoCaller> kCaller = find_caller();
  return kCaller;
}

CallersRights::CallersRights() {
  const std::optional<SudoCaller>& caller = sudo_caller();
  if (!caller || geteuid() != 0) return;
  former_ = {.gid = getegid(), .groups = own_groups()};
  // The kernel forgets the parent-death signal whenever an id changes.
  prctl(PR_GET_PDEATHSIG, &former_->death_signal);
  if (set_thread_groups(caller->gid, caller->groups) && set_thread_user(caller->uid)) return;
  restore();
  fail("cannot write as {}, who called sudo: {}; unset SUDO_UID to write as root", caller->name,
       errno_text(errno));
}

void CallersRights::restore() const {
  if (!former_) return;
  const int pending = errno;
  set_thread_user(0);
  set_thread_groups(former_->gid, former_->groups);
  prctl(PR_SET_PDEATHSIG, former_->death_signal);
  errno = pending;
}

}  // namespace kvmprof::inline base
