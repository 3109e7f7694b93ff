# shellcheck shell=bash
# bash completion for kvmprof. The build appends a function _NAME_table for the program and for each
# command, which fills the variables that _kvmprof declares.

# Offers the lines of standard input for the last item of $typed. They never pass through an
# expansion, and are quoted for the command line: whoever starts a VM chooses its name.
_kvmprof_offer_lines() {
  local item=${typed##*,} line
  item=${item#[-+]}
  local before=${typed%"$item"}
  # Readline replaces only what follows a character such as ':'.
  local kept=${typed%"${typed##*["$COMP_WORDBREAKS"]}"}
  while read -r line; do
    [[ $line == "$item"* ]] || continue
    printf -v line '%s%q' "$before" "$line"
    COMPREPLY+=("${line#"$kept"}")
  done
}

_kvmprof_candidates() {
  local kvmprof=${words[0]/#\~/$HOME}
  case $1 in
    choice*) tr ' ' '\n' <<< "${1#choice }" ;;
    vm) "$kvmprof" guest list | awk 'NR > 1 { print $1 == "-" ? $2 : $1 }' && echo all ;;
    event) "$kvmprof" list --raw-dump | tr ' ' '\n' ;;
    user) compgen -u ;;
    program) compgen -c -- "$typed" ;;
  esac 2> /dev/null
}

_kvmprof_offer() {
  case $1 in
    file) compopt -o default ;;
    directory) compopt -o dirnames ;;
    program) compopt -o default ;;&
    *) _kvmprof_offer_lines < <(_kvmprof_candidates "$1") ;;
  esac
}

# Sets $option if the next word is the value of $1, which may be a group of letters such as -ae.
_kvmprof_note_option() {
  local name=$1 at
  if [[ $1 != --* ]]; then
    for ((at = 1; at < ${#1}; ++at)); do
      name=-${1:at:1}
      [[ -z ${values[$name]-} ]] || break
    done
    ((at == ${#1} - 1)) || return
  fi
  [[ -z ${values[$name]-} || -n ${attached[$name]-} ]] || option=$name
}

_kvmprof() {
  local -A values attached branches
  local operands option='' options_ended='' words word
  # COMP_WORDS is no use, since it is also split at '=' and ':'.
  # shellcheck disable=SC2162  # a backslash is to keep a space inside its word
  read -a words <<< "${COMP_LINE:0:COMP_POINT}."
  local typed=${words[-1]%.}
  COMPREPLY=()

  _kvmprof_table
  for word in "${words[@]:1:${#words[@]}-2}"; do
    if [[ -n $option && $word != -?* ]]; then
      option=''
    elif [[ $word == -- ]]; then
      option='' options_ended=yes
    elif [[ $word == -?* && -z $options_ended ]]; then
      option=''
      _kvmprof_note_option "$word"
    elif [[ -n ${branches[$word]-} ]]; then
      "${branches[$word]}"
    elif [[ $operands == program ]]; then
      operands=file options_ended=yes
    fi
  done

  if [[ -n $option && $typed != --* ]]; then
    _kvmprof_offer "${values[$option]}"
  elif [[ $typed == --*=* && -z $options_ended ]]; then
    option=${typed%%=*} typed=${typed#*=}
    _kvmprof_offer "${values[$option]-}"
  elif [[ $typed == -* && -z $options_ended ]]; then
    mapfile -t COMPREPLY < <(compgen -W "${!values[*]}" -- "$typed")
  elif ((${#branches[@]} > 0)); then
    _kvmprof_offer "choice ${!branches[*]}"
  else
    _kvmprof_offer "$operands"
  fi
}

complete -F _kvmprof kvmprof
