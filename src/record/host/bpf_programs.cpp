#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <linux/perf_event.h>

#include <array>
#include <vector>

#include "kvmprof/base/text.h"

#include "host/this_machine.h"

namespace kvmprof::record {
namespace {

bool query(int program, bpf_prog_info& info) {
  uint32_t size = sizeof info;
  return bpf_obj_get_info_by_fd(program, &info, &size) == 0;
}

template <typename T>
uint64_t address_of(std::vector<T>& items) {
  return reinterpret_cast<uintptr_t>(items.data());
}

void synthesize_functions(int program, RecordSink& sink) {
  bpf_prog_info summary{};
  if (!query(program, summary)) return;
  const uint32_t count = summary.nr_jited_ksyms;
  std::vector<uint64_t> starts(count);
  std::vector<uint32_t> sizes(count);
  std::vector<std::array<std::byte, BPF_TAG_SIZE>> tags(count);
  std::vector<bpf_func_info> types(count);

  bpf_prog_info lists{};
  lists.nr_jited_ksyms = lists.nr_jited_func_lens = lists.nr_prog_tags = lists.nr_func_info = count;
  lists.func_info_rec_size = sizeof(bpf_func_info);
  lists.jited_ksyms = address_of(starts);
  lists.jited_func_lens = address_of(sizes);
  lists.prog_tags = address_of(tags);
  lists.func_info = address_of(types);
  if (!query(program, lists)) return;

  const CHandle<btf, btf__free> names(
      summary.nr_func_info > 0 ? btf__load_from_kernel_by_id(summary.btf_id) : nullptr);
  for (size_t i = 0; i < count; ++i) {
    const btf_type* const type = names ? btf__type_by_id(names.get(), types[i].type_id) : nullptr;
    // Without type information, the kernel calls each part of a program "F".
    const char* const name = type        ? btf__name_by_offset(names.get(), type->name_off)
                             : count > 1 ? "F"
                                         : summary.name;
    const std::string symbol =
        fmt::format("bpf_prog_{}{}{}", hex_digits(tags[i]), *name ? "_" : "", name);
    if (starts[i] == 0) continue;  // hidden, or not compiled
    sink.write(perfdata::KsymbolRecord{.start = starts[i],
                                       .size = sizes[i],
                                       .kind = PERF_RECORD_KSYMBOL_TYPE_BPF,
                                       .name = symbol});
  }
}

}  // namespace

void synthesize_bpf_programs(RecordSink& sink) {
  for (uint32_t id = 0; bpf_prog_get_next_id(id, &id) == 0;) {
    synthesize_functions(UniqueFd(bpf_prog_get_fd_by_id(id)).get(), sink);
  }
}

}  // namespace kvmprof::record
