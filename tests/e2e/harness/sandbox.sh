#!/usr/bin/env bash
# sandbox.sh COMMAND...
#
# Runs a command, as root, where it may start a kubelet and containers without changing the host. It gets its own
# network with no route out, its own mounts, processes and cgroups, and a scratch folder as TMPDIR. When the command
# ends, or this script is sent SIGTERM, all of that goes.
set -euo pipefail

# Each is a line of: the type, the mount point, the options.
hierarchies() { awk '$3 ~ /^cgroup2?$/ {print $3, $2, $4}' /proc/self/mounts; }

# new_cgroup TYPE POINT OPTIONS: makes a cgroup in that hierarchy, and prints its folder.
new_cgroup() {
  local controllers path parent=$2 file
  while IFS=: read -r _ controllers path; do
    if [[ $1 == cgroup && ,$3, == *,${controllers%%,*},* || $1 == cgroup2 && -z $controllers ]]; then
      [[ -d $2$path ]] && parent=$2${path%/}
    fi
  done </proc/self/cgroup
  # In version 2, a cgroup that has processes cannot hand controllers on, unless it is the root.
  [[ $1 == cgroup2 && $2 == /sys/fs/cgroup ]] && parent=$2
  local own=$parent/${scratch##*/}
  mkdir "$own" || return
  echo "$own"
  if [[ $1 == cgroup ]]; then
    for file in cpuset.cpus cpuset.mems; do
      [[ ! -e $own/$file ]] || cat "$parent/$file" >"$own/$file"
    done
  fi
  # By default the whole control plane would get the CPU of one process.
  [[ ! -e $own/cpu.shares ]] || echo 8192 >"$own/cpu.shares"
}

clean_up() {
  trap '' TERM INT HUP
  # The end of a PID namespace's first process ends all the others.
  if [[ -n ${child:-} ]]; then
    kill -KILL "$child" 2>/dev/null || true
    wait "$child" 2>/dev/null || true
  fi
  local cgroup try
  for cgroup in "${cgroups[@]}"; do
    for ((try = 0; try < 600; try++)); do
      find "$cgroup" -depth -type d -delete 2>/dev/null && continue 2
      sleep 0.1
    done
    echo "sandbox.sh: could not remove $cgroup" >&2
    exit 1
  done
  rm -rf --one-file-system "$scratch"
}

outside() {
  scratch=$(mktemp --directory --tmpdir ebbtide-sandbox-XXXXXX)
  cgroups=()
  trap clean_up EXIT
  trap 'exit 143' TERM INT HUP
  local type point options cgroup status=0
  while read -r type point options; do
    cgroup=$(new_cgroup "$type" "$point" "$options")
    cgroups+=("$cgroup")
  done < <(hierarchies)
  (
    for cgroup in "${cgroups[@]}"; do echo "$BASHPID" >"$cgroup/cgroup.procs"; done
    exec env TMPDIR="$scratch" setpriv --pdeathsig KILL \
      unshare --net --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc "$0" --inside "$@"
  ) &
  child=$!
  wait "$child" || status=$?
  child=
  exit "$status"
}

inside() {
  [[ $$ == 1 ]] || { echo "sandbox.sh: --inside is for its own use" >&2 && exit 2; }
  # The first is sandbox::API, and the second is sandbox::NODE.
  ip link set lo up
  ip address add 10.96.0.1/32 dev lo
  ip address add 192.0.2.1/32 dev lo

  # Mounted again, each hierarchy begins at our own cgroup.
  local type point options lines line
  mapfile -t lines < <(hierarchies)
  for line in "${lines[@]}"; do
    read -r type point options <<<"$line"
    umount --no-mtab "$point"
    mount --no-mtab --types "$type" --options "$options" "$type" "$point"
    if [[ $type == cgroup2 ]]; then
      mkdir "$point/init"
      echo $$ >"$point/init/cgroup.procs"
    fi
  done

  # The kubelet, containerd and buildah each write to some fixed path in these.
  mount --no-mtab --types tmpfs tmpfs /run
  local folder layer
  for folder in /var/lib /var/log /var/tmp /etc; do
    [[ $TMPDIR == "$folder"/* ]] && continue
    layer=/run/layers$folder
    mkdir -p "$layer"/{upper,work}
    mount --no-mtab --types overlay --options "lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work" none "$folder"
  done

  # The host's own settings are read-only. The kubelet finds those that it insists on as it wants them.
  for folder in /proc/sys/{vm,kernel,fs}; do
    mount --no-mtab --bind --read-only "$folder" "$folder"
  done
  local setting
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" >"/run/layers/${setting//\//.}"
    mount --no-mtab --bind "/run/layers/${setting//\//.}" "/proc/sys/${setting%=*}"
  done
  mount --no-mtab --make-rshared /

  # This shell stays, to reap the processes that containerd lets go of.
  IN_SANDBOX=1 "$@" &
  wait $!
}

if [[ ${1:?usage: sandbox.sh COMMAND...} == --inside ]]; then inside "${@:2}"; else outside "$@"; fi
