#!/bin/sh
# Writes a file that `kubebale restore` takes. Only once that is verified does it delete the oldest ones.
set -eu
umask 077
export LC_ALL=C
BIN='' CLUSTER='' NODE='' DIR='' KEEP='' KEYS=''
# shellcheck source=/dev/null
. /etc/kubebale/etcd-backup.env
PATH=$BIN:$PATH
PKI=/etc/kubernetes/pki/etcd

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

# archive FILE...: writes what tar would, which a minimal host lacks.
archive() {
  for file; do
    size=$(wc -c < "$WORK/$file") sum=0
    for byte in $(header "$file" "$size" '' | od -An -v -tu1); do sum=$((sum + byte)); done
    header "$file" "$size" "$(printf '%07o ' $sum)"
    cat "$WORK/$file"
    zeros $(((512 - size % 512) % 512))
  done
  zeros 1024
}

fail() {
  echo "No backup was made: $1" >&2
  exit 1
}

mkdir -p "$DIR"
cd "$DIR"
WORK=.kubebale-partial
rm -rf $WORK
mkdir $WORK
trap 'rm -rf $WORK' EXIT

take_snapshot() {
  # A member outside the quorum would give old data.
  tries=0
  until answer=$(call kv/range '{"key": "aGVhbHRo"}' 5s 2>&1); do
    tries=$((tries + 1))
    [ $tries -lt 60 ] || fail "this member is not healthy: $answer"
    sleep 5
  done

  seconds=$(date +%s)
  created=$(date -ud "@$seconds" +%Y-%m-%dT%H:%M:%SZ)
  version=$(call maintenance/status '{}' 5s | field version)
  call maintenance/snapshot '{}' 30m | field blob | decode > $WORK/snapshot.db

  # A snapshot ends in the SHA-256 of the rest.
  promised=$(tail -c 32 $WORK/snapshot.db | od -An -v -tx1 | tr -d ' \n')
  found=$(head -c -32 $WORK/snapshot.db | sha256sum | cut -c -64)
  [ -n "$version" ] && [ "$promised" = "$found" ]
}

# A rollout may restart etcd meanwhile, and a failure here would make the node unwell.
take_snapshot || take_snapshot || fail "the snapshot is incomplete"

printf '{"format": 1, "cluster": "%s", "node": "%s", "created": "%s", "etcd": "%s", "encryption-keys": %s}\n' \
  "$CLUSTER" "$NODE" "$created" "$version" "$KEYS" > $WORK/backup.json
archive backup.json snapshot.db > $WORK/backup.tar
sync $WORK/backup.tar
name=$CLUSTER-$(echo "$created" | tr -d :-).tar
mv $WORK/backup.tar "$name"
sync .
echo "Wrote $DIR/$name"

# The new one stays, even if the clock has gone back.
printf '%s\n' "$CLUSTER"-????????T??????Z.tar | grep -vxF "$name" | sort -r | tail -n "+$KEEP" | while read -r old; do
  rm -- "$old"
done
