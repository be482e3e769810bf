# Sourced after setup.sh. Runs commands through the launcher that $cmd names.

mapfile -d '' launcher < <(xargs -r printf '%s\0' <<< "$cmd")
wait $! && ((${#launcher[@]})) || die "--cmd must be local, slurm or a launcher's command line"

# Launchers paste their arguments into a shell command, and quote those with white space in ways of
# their own. An argument in bash's $'\x20' notation has none, and arrives as it was.
as_text() {
  local LC_ALL=C place character text=
  for ((place = 0; place < ${#1}; place++)); do
    character=${1:place:1}
    [[ $character == [[:alnum:]_./=:+@-] ]] || printf -v character '\\x%02x' "'$character"
    text+=$character
  done
  if [ "$text" = "$1" ]; then printf %s "$1"; else printf "\$'%s'" "$text"; fi
}

case ${launcher[0]} in
  local | slurm) launcher=("$python" "$recipes/launch/${launcher[0]}.py" "${launcher[@]:1}") ;;
  *)
    command -v "${launcher[0]}" > /dev/null || die "--cmd: cannot run ${launcher[0]}"
    # Kaldi's launchers hand the log's name to a shell with no quotes.
    ! LC_ALL=C grep -q '[][ 	"'\''`$&;<>(){}*?\#~]' <<< "$dir" ||
      die "with ${launcher[0]}, --dir cannot hold white space or shell characters" ;;
esac

# The word that stands for a job's number is replaced everywhere, so it must be in no path.
job=JOB
while [[ $dir$recipes == *$job* ]]; do job+=X; done

launched=() launched_logs=()

launch() {  # launcher options and range (one string), log's name, command...: does not wait
  local word words=()
  for word in "${@:3}"; do words+=("$(as_text "$word")"); done
  set -m  # a process group of its own, since run.pl does not pass signals on to its jobs
  "${launcher[@]}" $1 "$dir/log/$2" "${words[@]}" < /dev/null &
  launched+=($!) launched_logs+=("$dir/log/${2//$job/*}")
  set +m
}

finish() {  # waits for all that was launched
  local place
  for place in "${!launched[@]}"; do
    wait "${launched[place]}" ||
      die "a job failed; see ${launched_logs[place]}. The same command resumes the run"
    unset "launched[place]"
  done
  launched=() launched_logs=()
}

stop_jobs() {
  local pid
  trap '' INT TERM HUP
  for pid in $(jobs -p); do kill -TERM -- "-$pid" 2> /dev/null || true; done
  wait 2> /dev/null
}
trap stop_jobs EXIT
for signal in INT TERM HUP; do
  trap "stop_jobs; trap - EXIT $signal; kill -$signal $$" $signal
done
