#!/bin/bash
# A node is systemd as PID 1 on an overlay of $LAB/rootfs, with its own namespaces and sub-cgroups.
# Nodes are on one of two subnets, which a network namespace with no uplink routes between.
set -euo pipefail
LAB=${LAB:-/var/tmp/kubebale-lab}
NET=${NET:-kubebale} # names one network of nodes, so that several can run at once
POD_ROUTES=${POD_ROUTES:-on} # off leaves pods to the cluster's own network
UNPLUGGED=${UNPLUGGED:-} # names the node that `up` leaves without a link, until `plug`
UNKIND=${UNKIND:-} # names the node that `up` makes as unkind as a minimal, hardened host behind an air gap

usage() {
  cat >&2 <<TEXT
usage: node.sh up NAME IP [DISK]      boot a bare node, or a clone of the stopped node DISK
       node.sh exec NAME COMMAND...   run a command in the node
       node.sh stop NAME              cut the power
       node.sh start NAME [IP]        boot again from the same disk, as a reboot in the node also does
       node.sh usr NAME FOLDER        from the next boot, /usr is read-only, with FOLDER/usr over the rootfs's
       node.sh plug NAME IP           give a running node a link, with this address in place of any other
       node.sh unplug NAME            take its link away
       node.sh down NAME              stop the node and delete it
NAME has at most 14 letters, digits or dashes. IP is 10.77.S.N, with S 0 or 1 and N from 2 to 254.
The node also gets fd77:S::N.
TEXT
  exit 2
}
[[ $# -ge 2 && $2 =~ ^[a-z0-9-]{1,14}$ ]] || usage
ACTION=$1 NAME=$2
shift 2
NODES=$LAB/nodes/$NET
NODE=$NODES/$NAME

# The files that make the rootfs boot as this node. They are written to the current directory.
write_machine_files() {
  mkdir -p etc/systemd/system
  echo "$NAME" > etc/hostname
  printf '127.0.0.1 localhost\n%s %s\n' "$1" "$NAME" > etc/hosts
  : > etc/resolv.conf   # the rootfs has a copy of the host's
  tr -d - < /proc/sys/kernel/random/uuid > etc/machine-id

  local masked=(
    # These would change the kernel that the node shares with the host.
    systemd-{modules-load,sysctl,binfmt,pstore}.service proc-sys-fs-binfmt_misc.{automount,mount}
    sys-kernel-{config,debug,tracing}.mount sys-fs-fuse-connections.mount dev-hugepages.mount
    fstrim.timer
    # These packages only supply images; Debian's etcd would take the static pod's ports.
    etcd.service haproxy.service keepalived.service
    # There is no terminal and no network.
    console-getty.service getty-static.service apt-daily{,-upgrade}.timer
  )
  for unit in "${masked[@]}"; do ln -sf /dev/null "etc/systemd/system/$unit"; done
}

# Besides its routes: containerd 2 where its own guide puts it, which RHEL's sudo does not search, no tar, no resolver
# file, and a /var that is mounted noexec. The current directory is the node's root.
be_unkind() {
  rm -f usr/bin/{tar,ctr,containerd,containerd-shim-runc-v2} etc/resolv.conf
  sed 's,/usr/bin/containerd,/usr/local/bin/containerd,' "$LAB/rootfs/usr/lib/systemd/system/containerd.service" \
    > usr/lib/systemd/system/containerd.service
  echo 'Defaults secure_path = /sbin:/bin:/usr/sbin:/usr/bin' > etc/sudoers.d/path
  mount --rbind var var
  for folder in var var/lib; do mount -o remount,bind,noexec $folder; done
}

connect() {
  local subnet number
  IFS=. read -r _ _ subnet number < "$NODE/ip"
  if [ ! -e "/run/netns/$NET" ]; then
    ip netns add "$NET"
    for each in 0 1; do
      ip -n "$NET" link add "br$each" address "02:00:00:00:00:0$each" type bridge
      ip -n "$NET" address add "10.77.$each.1/24" dev "br$each"
      ip -n "$NET" address add "fd77:$each::1/64" dev "br$each" nodad
      ip -n "$NET" link set "br$each" up
    done
    ip -n "$NET" link set lo up
    ip netns exec "$NET" sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1
  fi
  ip netns add "$NET-$NAME"
  # A host keeps its MAC over a power cut.
  ip -n "$NET" link add "v$NAME" type veth peer name eth0 netns "$NET-$NAME" \
    address "$(printf 02:77:00:00:%02x:%02x "$subnet" "$number")"
  ip -n "$NET-$NAME" link set lo up
  [ -e "$NODE/unplugged" ] || bring_link_up
}

bring_link_up() {
  local subnet number
  IFS=. read -r _ _ subnet number < "$NODE/ip"
  ip -n "$NET" link set "v$NAME" master "br$subnet" up
  # In place of a network plugin: the pods of node 10.77.S.N are routed as 10.244.N.0/24.
  [ "$POD_ROUTES" = off ] || ip -n "$NET" route replace "10.244.$number.0/24" via "10.77.$subnet.$number"
  ip -n "$NET-$NAME" link set eth0 up
  ip -n "$NET-$NAME" address add "10.77.$subnet.$number/24" dev eth0
  ip -n "$NET-$NAME" address add "fd77:$subnet::$number/64" dev eth0 nodad
  local ranges=(0.0.0.0/0) range6=::/0
  if [ -e "$NODE/unkind" ]; then
    ranges=(10.77.0.0/16) range6=fd77::/16
    [ "$POD_ROUTES" = off ] || ranges+=(10.244.0.0/16)
  fi
  for range in "${ranges[@]}"; do ip -n "$NET-$NAME" route add "$range" via "10.77.$subnet.1"; done
  ip -n "$NET-$NAME" route add $range6 via "fd77:$subnet::1"
}

node_unplug() {
  touch "$NODE/unplugged"
  ip -n "$NET-$NAME" address flush dev eth0
  ip -n "$NET-$NAME" link set eth0 down
}

node_plug() {
  [[ ${1:-} == 10.77.[01].* ]] || usage
  node_unplug
  rm "$NODE/unplugged"
  echo "$1" > "$NODE/ip"
  bring_link_up
}

cgroup_v2_only() { [ -e /sys/fs/cgroup/cgroup.controllers ]; }

# Make the node's cgroups and print their paths.
make_cgroups() {
  if cgroup_v2_only; then
    # Beneath the root, because a v2 group that holds processes cannot pass controllers down.
    mkdir "/sys/fs/cgroup/$NET-$NAME"
    echo "/sys/fs/cgroup/$NET-$NAME"
    return
  fi
  # One child of the current cgroup in each hierarchy, so that the caller's limits still apply.
  while IFS=: read -r _ controller path; do
    controller=${controller#name=}
    group=/sys/fs/cgroup/${controller:-unified}${path%/}/$NET-$NAME
    mkdir "$group"
    echo "$group"
    if [ "$controller" = cpuset ]; then   # a new cpuset is empty, and refuses processes
      for file in cpuset.{cpus,mems}; do cat "$group/../$file" > "$group/$file"; done
    fi
  done < /proc/self/cgroup
}

join_cgroups() {
  while read -r group; do
    [ ! -d "$group/init.scope" ] || group=$group/init.scope   # systemd keeps its top group empty
    echo $BASHPID > "$group/cgroup.procs"
  done < "$NODE/cgroups"
}

node_up() {
  [[ ${1:-} == 10.77.[01].* ]] || usage
  mkdir -p "$NODES"
  mkdir "$NODE" "$NODE"/{upper,work,root,var}
  [ $# = 1 ] || cp -a "$NODES/$2"/{upper,var} "$NODE"
  [ "$NAME" != "$UNPLUGGED" ] || touch "$NODE/unplugged"
  [ "$NAME" != "$UNKIND" ] || touch "$NODE/unkind"
  (cd "$NODE/upper" && write_machine_files "$1")
  node_start "$1"
}

# A reboot in a PID namespace ends its PID 1 by SIGHUP, and unshare passes that on.
run_until_off() {
  local status=0
  (
    join_cgroups
    echo $BASHPID > "$NODE/parent"
    exec setsid nsenter --net="/run/netns/$NET-$NAME" \
      unshare --mount --uts --ipc --cgroup --pid --fork --kill-child "$BASH" "$0" boot "$NAME"
  ) || status=$?
  if [ $status = 129 ]; then
    node_stop
    node_start
  fi
}

node_start() {
  [ $# = 0 ] || echo "$1" > "$NODE/ip"
  connect
  make_cgroups > "$NODE/cgroups"
  rm -f "$NODE/parent"
  run_until_off &> "$NODE/console" < /dev/null &
  for _ in {1..200}; do
    if [ -s "$NODE/parent" ] && pgrep -P "$(< "$NODE/parent")" -x systemd > "$NODE/pid" &&
      [ -S "/proc/$(< "$NODE/pid")/root/run/systemd/private" ]; then
      return
    fi
    sleep 0.1
  done
  cat "$NODE/console" >&2
  exit 1
}

# Internal: runs as PID 1 of the new namespaces, and becomes systemd.
node_boot() {
  [ $$ = 1 ] || usage
  local layers=$LAB/rootfs
  [ ! -e "$NODE/unkind" ] || layers=$LAB/containerd-2:$layers
  mount -t overlay overlay -o "lowerdir=$layers,upperdir=$NODE/upper,workdir=$NODE/work" "$NODE/root"
  cd "$NODE/root"
  # containerd's overlay snapshots cannot sit on an overlay, so /var/lib is a plain directory.
  if [ ! -d "$NODE/var/lib" ]; then cp -a var/lib "$NODE/var/"; fi
  mount --bind "$NODE/var/lib" var/lib
  [ ! -e "$NODE/unkind" ] || be_unkind
  [ ! -e "$NODE/os-image" ] || mount -t overlay overlay -o "ro,lowerdir=$NODE/os-image/usr:$LAB/rootfs/usr" usr

  mount -t tmpfs -o mode=755 run run
  mount -t tmpfs -o mode=755 dev dev
  mkdir dev/{pts,shm}
  # The kubelet must open /dev/kmsg. Here it is a null device, which hides the host's kernel log.
  for device in "null 1 3" "zero 1 5" "full 1 7" "random 1 8" "urandom 1 9" "tty 5 0" "kmsg 1 3"; do
    read -r file major minor <<< "$device"
    mknod -m 666 "dev/$file" c "$major" "$minor"
  done
  mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
  ln -s pts/ptmx dev/ptmx
  touch dev/console
  mount --bind "$NODE/console" dev/console

  # Sysctls are read-only, except net.*, which belongs to the node's namespace.
  mount -t proc proc proc
  mount --bind proc/sys/net proc/sys/net
  mount --rbind proc/sys proc/sys
  mount -o remount,bind,ro proc/sys
  echo 1 > proc/sys/net/ipv4/ip_forward
  # The kubelet exits unless these machine-wide sysctls have these values, so show it copies.
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    copy=run/sysctl-${setting//[\/=]/-}
    echo "${setting#*=}" > "$copy"
    [ ! -e "proc/sys/${setting%=*}" ] || mount --bind "$copy" "proc/sys/${setting%=*}"
  done

  cat proc/sys/kernel/random/uuid > run/boot-id
  mount --bind run/boot-id proc/sys/kernel/random/boot_id

  # Mounted inside the cgroup namespace, each hierarchy shows only the node's own subtree.
  mount -t sysfs -o ro sysfs sys
  if cgroup_v2_only; then
    mount -t cgroup2 cgroup2 sys/fs/cgroup
  else
    mount -t tmpfs -o mode=755 cgroup sys/fs/cgroup
    while IFS=: read -r _ controller _; do
      dir=${controller#name=}
      dir=sys/fs/cgroup/${dir:-unified}
      mkdir "$dir"
      if [ "$controller" ]; then
        mount -t cgroup -o "${controller/name=/none,name=}" cgroup "$dir"
      else
        mount -t cgroup2 cgroup2 "$dir"
      fi
    done < /proc/self/cgroup
  fi

  hostname "$NAME"
  mkdir -p .old
  pivot_root . .old   # not chroot: runc and nsenter need the namespace's real root
  cd /
  /usr/bin/umount -l /.old
  /usr/bin/mount --make-rshared /   # pod volumes rely on mount propagation
  # The clock, kernel modules and raw devices are the host's, so drop the power to change them.
  exec /usr/bin/env -i container=lab \
    /usr/bin/setpriv --bounding-set -sys_time,-sys_module,-sys_rawio /usr/lib/systemd/systemd
}

# The recorded PID is trusted only while it is in the node's cgroup: PIDs get reused.
running() { [ -s "$NODE/pid" ] && grep -qsE "/$NET-$NAME(/|\$)" "/proc/$(< "$NODE/pid")/cgroup"; }

node_exec() {
  running || { echo "$NAME is not running" >&2; exit 1; }
  join_cgroups
  exec nsenter --target "$(< "$NODE/pid")" --all env -i HOME=/root \
    PATH=/usr/local/bin:/usr/sbin:/usr/bin KUBECONFIG=/etc/kubernetes/super-admin.conf "$@"
}

node_stop() {
  if running; then   # killing PID 1 ends the whole PID namespace, like a power cut
    local pid
    pid=$(< "$NODE/pid")
    kill -KILL "$pid"
    while [ -e "/proc/$pid" ]; do
      # runc freezes a container for a moment as it starts it, and under cgroup v1 a frozen process outlives any signal.
      while read -r group; do
        find "$group" -name freezer.state -exec sh -c 'echo THAWED | tee "$@"' - {} + &> /dev/null || true
      done < <(grep freezer "$NODE/cgroups")
      sleep 0.1
    done
  fi
  if [ -e "$NODE/cgroups" ]; then
    while read -r group; do
      for _ in {1..50}; do   # a cgroup stays busy for a moment after its last process ends
        [ -d "$group" ] || break
        find "$group" -depth -type d -delete 2> /dev/null || sleep 0.1
      done
      [ ! -d "$group" ] || echo "could not remove $group" >&2
    done < "$NODE/cgroups"
  fi
  rm -f "$NODE/pid" "$NODE/cgroups"
  ip -n "$NET" link delete "v$NAME" 2> /dev/null || true
  ip netns delete "$NET-$NAME" 2> /dev/null || true
}

node_usr() { ln -sfn "$1" "$NODE/os-image"; }

node_down() {
  node_stop
  rm -rf --one-file-system "$NODE"
  if rmdir "$NODES" 2> /dev/null; then ip netns delete "$NET"; fi
}

case $ACTION in
  up | start | boot | exec | plug | unplug | stop | usr | down) "node_$ACTION" "$@" ;;
  *) usage ;;
esac
