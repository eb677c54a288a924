# Completion for bash. Commands, flags and their choices come from the command's own help.

_gimbal() {
  local program=$1 word=$2 previous=$3 help choices
  if ((COMP_CWORD == 1)); then
    choices=$("$program" --help | sed -n 's/^  \([a-z]*\) .*/\1/p')
  else
    help=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null)
    if [[ $word == -* ]]; then
      choices=$(sed -n 's/^  \(-., \)\?\(--[a-z-]*\).*/\2/p' <<<"$help")
    elif grep -qF -e "$previous DIR " <<<"$help" && [[ $previous == --* ]]; then
      mapfile -t COMPREPLY < <(compgen -d -- "$word")
      compopt -o filenames 2>/dev/null
      return
    elif [[ $previous == --* ]]; then
      choices=$(grep -F -A1 -e "  $previous WORD " <<<"$help" | tail -n +2 | tr '|' ' ')
    fi
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _gimbal gimbal
