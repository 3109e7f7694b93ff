#include "kvmprof/analysis/samples/stable_names.h"

#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
namespace {

bool is_id_between(std::string_view prefix, std::string_view name, std::string_view suffix = {}) {
  return consume_prefix(name, prefix) && consume_suffix(name, suffix) &&
         parse_integer<int64_t>(name).has_value();
}

}  // namespace

std::string_view stable_dso_name(std::string_view dso) {
  if (is_id_between("[guest.kernel.kallsyms.", dso, "]")) return "[guest.kernel.kallsyms]";
  return is_id_between("[JIT] tid ", dso) ? "[JIT]" : dso;
}

std::string_view stable_comm(std::string_view comm) {
  return is_id_between(":", comm) ? "[unknown]" : comm;
}

std::string_view stable_machine_label(const resolve::RecordedVm* vm) {
  return vm && vm->name.empty() ? "[guest]" : resolve::machine_label(vm);
}

}  // namespace kvmprof::analysis
