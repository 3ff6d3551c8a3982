#!/bin/sh
# Writes a file that `kubebale restore` takes. Only once that is verified does it delete the oldest ones.
set -eu
umask 077
export LC_ALL=C
BIN='' CLUSTER='' NODE='' API='' DIR='' KEEP='' KEYS='' DATA='' NODEFS='' IMAGEFS=''
# shellcheck source=/dev/null
. /etc/kubebale/etcd-backup.env
PATH=$BIN:$PATH
PKI=/etc/kubernetes/pki/etcd
MIB=1048576

# call METHOD JSON TIMEOUT: kubectl is the one TLS client that every control-plane node has.
call() {
  echo "$2" | kubectl --kubeconfig /dev/null --server https://127.0.0.1:2379 --request-timeout "$3" \
    --certificate-authority $PKI/ca.crt --client-certificate $PKI/healthcheck-client.crt \
    --client-key $PKI/healthcheck-client.key create --raw "/v3/$1" -f -
}

# field NAME: its text in each line of JSON.
field() { sed -n "s/.*\"$1\": *\"\([^\"]*\)\".*/\1/p"; }

# Each line has padding of its own. Some base64 programs refuse that in mid-stream, and get one line at a time.
decode() {
  if [ "$(printf 'YQ==\nYQ==\n' | base64 -d 2> /dev/null)" = aa ]; then base64 -d; else split -l 1 --filter 'base64 -d'; fi
}

zeros() { head -c "$1" /dev/zero; }

# header NAME SIZE CHECKSUM: the first block of a file in a tar archive.
header() {
  printf %s "$1" && zeros $((100 - ${#1}))
  printf '%07o\000%07o\000%07o\000%012o%012o%8s0' 384 0 0 "$2" "$seconds" "$3" && zeros 100
  printf 'ustar\000%s' 00 && zeros 247
}

# entry NAME SIZE: that block with its checksum. A minimal host lacks tar.
entry() {
  sum=0
  for byte in $(header "$1" "$2" '' | od -An -v -tu1); do sum=$((sum + byte)); done
  header "$1" "$2" "$(printf '%07o ' $sum)"
}

pad() { zeros $(((512 - $1 % 512) % 512)); }

fail() {
  echo "No backup was made: $1" >&2
  exit 1
}

# Volumes of btrfs or ZFS share their space.
disk_of() { stat -fc '%T %i' "$1" 2> /dev/null | sed -E 's/^(btrfs|zfs) .*/\1/'; }

shares_disk() { [ ! -e "$1" ] || [ "$(disk_of "$1")" = "$(disk_of .)" ]; }

# Sets `room` to the bytes that a backup may take, and `reserve` to those that stay free.
measure() {
  total=$(($(stat -fc '%b * %S' .))) free=$(($(stat -fc '%a * %S' .))) reserve=0
  for threshold in "$NODEFS" "$IMAGEFS"; do
    share=${threshold%% *} rest=${threshold#* }
    shares_disk "${rest#* }" || continue
    for bytes in $((share * (total / 1000))) "${rest%% *}"; do reserve=$((bytes > reserve ? bytes : reserve)); done
  done
  reserve=$((reserve + (total / 20 < 1024 * MIB ? total / 20 : 1024 * MIB)))
  # etcd needs room for new logs, and for a copy of its database when it defragments.
  if shares_disk "$DATA"; then reserve=$((reserve + size + 128 * MIB)); fi
  room=$((free - reserve))
}

# A member outside the quorum would give old data. While the node's API server is down too, that is no fault of
# the backups, and one is taken once the cluster is back.
await_member() {
  tries=0 said=''
  until answer=$(call kv/range '{"key": "aGVhbHRo"}' 5s 2>&1); do
    if kubectl --kubeconfig /etc/kubernetes/super-admin.conf --server "$API" --request-timeout 5s get --raw /readyz > /dev/null 2>&1; then
      tries=$((tries + 1))
    else
      tries=0
    fi
    [ $tries -lt 30 ] || fail "this member is not healthy: $answer"
    [ -n "$said" ] || echo "Waiting for etcd: $answer" >&2
    said=yes
    sleep 10
  done
}

# The snapshot goes straight into the archive, and its header is filled in afterwards.
write_archive() {
  rm -f $WORK
  await_member
  seconds=$(date +%s)
  created=$(date -ud "@$seconds" +%Y-%m-%dT%H:%M:%SZ)
  status=$(call maintenance/status '{}' 5s) || return
  version=$(echo "$status" | field version) size=$(echo "$status" | field dbSize)
  [ -n "$version" ] && [ -n "$size" ] || return
  measure
  [ $room -ge $((size + MIB)) ] || fail "it needs $((size / MIB + 2)) MiB in $DIR, and of the $((free / MIB)) MiB free there,\
 $((reserve / MIB)) must stay free. Make room, or set etcd.backup.dir"

  record=$(printf '{"format": 1, "cluster": "%s", "node": "%s", "created": "%s", "etcd": "%s", "encryption-keys": %s}' \
    "$CLUSTER" "$NODE" "$created" "$version" "$KEYS")
  { entry backup.json ${#record} && printf %s "$record" && pad ${#record} && zeros 512; } > $WORK || return
  start=$(wc -c < $WORK)
  call maintenance/snapshot '{}' 30m | field blob | decode | head -c $((room - start - 2048)) >> $WORK || return
  size=$(($(wc -c < $WORK) - start))

  # A snapshot ends in the SHA-256 of the rest.
  promised=$(tail -c 32 $WORK | od -An -v -tx1 | tr -d ' \n')
  found=$(tail -c "+$((start + 1))" $WORK | head -c -32 | sha256sum | cut -c -64)
  [ "$promised" = "$found" ] && { pad $size && zeros 1024; } >> $WORK &&
    entry snapshot.db $size | dd of=$WORK bs=512 seek=$((start / 512 - 1)) conv=notrunc status=none
}

WORK=.kubebale-partial
if [ "${1-}" = clean ]; then
  [ ! -d "$DIR" ] || rm -rf "${DIR:?}/$WORK"
  exit
fi
mkdir -p "$DIR"
cd "$DIR"
rm -rf $WORK
trap 'rm -f $WORK' EXIT
# The unit counts this as a success: to be stopped is no fault.
trap 'exit 143' HUP INT TERM

# A rollout may restart etcd meanwhile.
write_archive || write_archive || fail "the snapshot is incomplete"
sync $WORK
name=$CLUSTER-$(echo "$created" | tr -d :-).tar
mv $WORK "$name"
sync .
echo "Wrote $DIR/$name"

# The new one stays, even if the clock has gone back.
printf '%s\n' "$CLUSTER"-????????T??????Z.tar | grep -vxF "$name" | sort -r | tail -n "+$KEEP" | while read -r old; do
  rm -- "$old"
done
