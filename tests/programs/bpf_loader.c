// Loads two BPF programs that do nothing, one with type information and one without, and runs a
// command while they are loaded. Link it with -lbpf.
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <stdlib.h>

int main(int argc, char** argv) {
  const struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                  {.code = BPF_JMP | BPF_EXIT}};

  struct btf* types = btf__new_empty();
  const int prototype = btf__add_func_proto(types, btf__add_int(types, "int", 4, BTF_INT_SIGNED));
  const struct bpf_func_info function = {
      .type_id = btf__add_func(types, "a_name_too_long_for_a_program", BTF_FUNC_STATIC, prototype)};
  if (argc != 2 || btf__load_into_kernel(types) != 0) return 2;
  LIBBPF_OPTS(bpf_prog_load_opts, typed, .prog_btf_fd = btf__fd(types), .func_info = &function,
              .func_info_cnt = 1, .func_info_rec_size = sizeof function);

  if (bpf_prog_load(BPF_PROG_TYPE_SOCKET_FILTER, "plain", "MIT", code, 2, NULL) < 0) return 3;
  if (bpf_prog_load(BPF_PROG_TYPE_SOCKET_FILTER, "typed", "MIT", code, 2, &typed) < 0) return 4;
  return system(argv[1]) != 0;
}
