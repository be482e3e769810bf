#!/usr/bin/env bash
# Starts a one-node Slurm of its own, on loopback and in a temporary folder, and runs the launcher
# and the nnet3 recipe through it. Needs neither systemd nor cgroups. As root, on Debian:
#
#   apt-get install --no-install-recommends slurmctld slurmd slurm-client munge iproute2 gcc libc6-dev
#   scripts/check-slurm.sh [COMMAND...]    # a command runs on that Slurm in place of the checks
root=$(cd "$(dirname "$0")/.." && pwd)
. "$root/recipes/common/tools.sh"
PATH=$PATH:/usr/sbin
for program in slurmctld slurmd sbatch munged ss gcc; do
  command -v $program > /dev/null || die "$program is missing; the top of this script lists the packages"
done
[ "$(id -u)" = 0 ] || die "slurmd must run as root"

unset "${!SLURM_@}" "${!SBATCH_@}" "${!SQUEUE_@}" "${!SCANCEL_@}"
work=$(mktemp -d) daemons=()
export SLURM_CONF=$work/slurm.conf OMP_NUM_THREADS=1

eventually() {  # command...
  local deadline=$((SECONDS + 30))
  until "$@"; do ((SECONDS < deadline)) || return 1; sleep 0.2; done
}
queue_is_empty() { [ -z "$(squeue --noheader 2> /dev/null)" ]; }
node_is_idle() { [ "$(sinfo --noheader --format=%T 2> /dev/null)" = idle ]; }

clean_up() {
  local status=$? place
  set +e
  trap '' INT TERM HUP
  ((status == 0)) || tail -n 15 "$work"/*.out >&2
  if ((${#daemons[@]} == 3)); then scancel --user=root && eventually queue_is_empty; fi
  for ((place = ${#daemons[@]} - 1; place >= 0; place--)); do
    kill "${daemons[place]}" 2> /dev/null
    timeout 10 tail --pid="${daemons[place]}" -s 0.1 -f /dev/null || kill -KILL "${daemons[place]}"
  done
  rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 1' INT TERM HUP

daemon() {  # command...: out of reach of Ctrl-C, so that it is there to cancel the jobs
  LD_PRELOAD=$work/localhost.so setsid "$@" &> "$work/$1.out" < /dev/null &
  daemons+=($!)
}

start_slurm() {
  local ports listening
  # Slurm listens on every address, or else on that of the host's name. So the daemons are told
  # that this is localhost, which a container may not have the right to make true.
  gcc -shared -fPIC -x c -o "$work/localhost.so" - <<< '#include <string.h>
    int gethostname(char *name, size_t size) { strncpy(name, "localhost", size); return 0; }'
  read -ra ports < <("$python" -c 'import socket
print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in "ab"]))')
  chmod 755 "$work"
  mkdir "$work"/{state,spool}
  cat > "$SLURM_CONF" << END
ClusterName=check
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=${ports[0]}
SlurmdPort=${ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$work/munge.socket
SlurmUser=root
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=4000
PartitionName=main Nodes=localhost Default=YES MaxTime=10
END
  mungekey --create --keyfile="$work/munge.key"
  daemon munged --foreground --key-file="$work/munge.key" --socket="$work/munge.socket" \
    --pid-file="$work/munged.pid" --seed-file="$work/munged.seed"
  eventually test -S "$work/munge.socket" || die "munged did not start"
  daemon slurmctld -D
  daemon slurmd -D -N localhost
  eventually node_is_idle || die "Slurm did not start"
  listening=$(ss -Hltunp | grep -E "pid=($(IFS='|'; echo "${daemons[*]}"))," | awk '{ print $5 }' | sort)
  [ "$listening" = "$(printf '127.0.0.1:%s\n' "${ports[@]}" | sort)" ] ||
    die "the daemons should listen on loopback only, not on:" $listening
  echo "ok: Slurm listens only on" $listening
}

slurm=("$python" "$recipes/launch/slurm.py")
said() { grep -qF -- "$1" check.out || die "expected to read: $1"; }

fails() {  # message, command...
  if timeout 60 "${@:2}" &> check.out; then die "this should have failed: ${*:2}"; fi
  said "$1"
  eventually queue_is_empty || die "jobs were left in the queue"
  echo "ok: $1"
}

check_launcher() {
  local pid
  "${slurm[@]}" --mem 100M --num-threads 2 --time 5 JOB=2:3 --max-jobs-run 1 'a b/%a.JOB.log' \
    echo 'job JOB:' '$OMP_NUM_THREADS' '$SLURM_MEM_PER_NODE' '|' tr j J
  grep -qx 'Job 3: 2 100' 'a b/%a.3.log' || die "the options or the command did not reach the job"
  echo "ok: options, numbers and pipes"

  fails "invalid partition" "${slurm[@]}" --partition none log/refused.log true
  fails "can never start" "${slurm[@]}" --time 11 log/long.log true
  fails "log/failed.2.log" "${slurm[@]}" JOB=1:2 log/failed.JOB.log test JOB = 1 '&&' sleep 100
  fails "CANCELLED" "${slurm[@]}" log/cancelled.log scancel '$SLURM_JOB_ID' ';' sleep 100
  fails "FAILED" "${slurm[@]}" log/killed.log kill -KILL '$PPID'

  "${slurm[@]}" JOB=1:6 log/stopped.JOB.log sleep 100 &
  pid=$!
  eventually test -s log/stopped.1.log || die "the jobs did not start"
  kill $pid
  ! wait $pid 2> /dev/null && eventually queue_is_empty || die "SIGTERM did not cancel the array"
  echo "ok: SIGTERM cancels the array"
}

check_recipe() {
  local recipe=("$recipes/nnet3/run.sh" --num-jobs 2 --epochs 3 --hidden-dim 32 --use-gpu no)
  local folder='on slurm/$(false) "JOB"'
  # Job 2 of the second iteration fails after it has written its model.
  cat > failing << END
#!/usr/bin/env bash
[[ \$* != */train.1.JOB.log* ]] || set -- "\$@" '&&' test JOB = 1
exec ${slurm[*]@Q} "\$@"
END
  chmod +x failing
  fails "exp/log/train.1.2.log" "${recipe[@]}" --dir exp --cmd ./failing
  mkdir "${folder%/*}" && mv exp "$folder"
  "${recipe[@]}" --dir "$folder" --cmd "slurm --partition main --time 5" > check.out
  said "resuming: 1 of 3"
  "${recipe[@]}" --dir local > check.out
  cmp local/final.raw "$folder/final.raw"
  echo "ok: the resumed run on Slurm gives the model of a local run; $(tail -n1 check.out)"
}

start_slurm
if (($#)); then "$@"; exit; fi
cd "$work"
check_launcher
check_recipe
