#compdef kvmprof
# The build appends a function _NAME_words for the program and for each command.

_kvmprof() {
  local kvmprof=${(Q)~words[1]}
  _kvmprof_words
}

# Reads the caller's specs, branches and targets.
_kvmprof_branch() {
  local curcontext=$curcontext state state_descr line
  local -A opt_args
  _arguments -C -s : $specs '(-): :->branch' '(-)*:: :->rest' && return
  case $state in
    branch) _describe command branches ;;
    rest) (( $+targets[$words[1]] )) && $targets[$words[1]] ;;
  esac
}

_kvmprof_choices() {
  local expl
  compset -P '*,'
  compset -P '[-+]'
  _wanted values expl value compadd -- "$@"
}

# A path may follow "VM=".
_kvmprof_files() {
  compset -P 1 '[^/]#='
  _files "$@"
}

_kvmprof_vms() {
  _kvmprof_choices ${(f)"$($kvmprof guest list 2>/dev/null |
    awk 'NR > 1 { print $1 == "-" ? $2 : $1 }')"} all
}

_kvmprof_events() {
  _kvmprof_choices $($kvmprof list --raw-dump 2>/dev/null)
}
