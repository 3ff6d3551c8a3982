#!/bin/bash
# Many sites in one run, their review, and a new version of one small image.
set -euo pipefail
# shellcheck source=tests/bench/common.sh
. "$(dirname "$0")/common.sh"
SITES=${SITES:-200} ROUNDS=${ROUNDS:-3}
PATH=$LAB/helm/bin:$PATH
export KUBEBALE_CACHE=$WORK/cache KUBEBALE_SECRET_FILE=$WORK/fleet.secret

# timed COMMAND...: prints its seconds, and leaves its peak KiB in the file `peak`.
timed() {
  sync
  local start=$EPOCHREALTIME
  quietly /usr/bin/time -o peak -f %M "$@" || return
  calc %.3f "$EPOCHREALTIME - $start"
}
# afresh SPEC...: a build that finds nothing of an earlier one.
afresh() {
  rm -rf fleet/sites/*/result "$KUBEBALE_CACHE/stat-cache.json"
  timed kubebale build --locked "$@"
}
# du counts a file once however many links it has, and does not see reflinks.
used() { du -skc fleet/sites/*/result | tail -n 1 | cut -f 1; }

shared_spec() {
  cat <<TOML
[cluster]
kubernetes = "1.34.3"
[network]
cni = "none"
[payload]
binaries = { kubelet = "$BIN/kubelet" }
[payload.images]
lab = "$IMAGES/*.tar"
TOML
}
# nodes NUMBER
nodes() {
  printf '[nodes.cp-1]\nrole = "control-plane"\naddress = "10.%d.%d.11"\n' $((1 + $1 / 250)) $(($1 % 250))
  printf '[nodes.w-1]\nrole = "worker"\naddress = "10.%d.%d.21"\n' $((1 + $1 / 250)) $(($1 % 250))
}

mkdir -p fleet/shop/templates
printf 'apiVersion: v2\nname: shop\nversion: 1.0.0\n' > fleet/shop/Chart.yaml
cat > fleet/shop/templates/shop.yaml <<'YAML'
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      containers: [{name: shop, image: "registry.k8s.io/pause:3.10.1"}]
YAML
{
  shared_spec
  printf '[api-server.args]\nmax-requests-inflight = 411\n'
  printf '[charts.shop]\nsource = "shop"\nnamespace = "shop"\nvalues = { replicas = 2 }\n'
} > fleet/common.toml
for ((n = 0; n < SITES; n++)); do
  site=$(printf site-%03d $n) && mkdir -p "fleet/sites/$site"
  { printf 'imports = ["../../common.toml"]\n[cluster]\nname = "%s"\n' "$site" && nodes $n; } > "fleet/sites/$site/cluster.toml"
done
quietly kubebale init fleet/sites/*
quietly kubebale fetch fleet/sites/*

ones=() alls=() memory=0
for ((round = 0; round < ROUNDS; round++)); do
  ones+=("$(afresh fleet/sites/site-000)")
  one_disk=$(used)
  alls+=("$(afresh fleet/sites/*)")
  all_disk=$(used)
  memory=$(($(< peak) > memory ? $(< peak) : memory))
done
one=$(middle "${ones[@]}") all=$(middle "${alls[@]}")

rm -r fleet/sites/*/result && cp -a fleet before
sed -i 's/replicas = 2/replicas = 7/; s/inflight = 411/inflight = 822/' fleet/common.toml
quietly kubebale fetch fleet/sites/*
kubebale diff before/sites fleet/sites > review 2>&1 || true
shows=both
grep -q 'replicas.*7' review && grep -q 'max-requests-inflight.*822' review || shows='NOT both'

# app VERSION: a docker archive of one image of 1 MB.
app() {
  local layer
  mkdir -p image && head -c 1000000 /dev/urandom > image/data && tar -cf image/layer.tar -C image data
  layer=$(sha256sum < image/layer.tar | cut -d ' ' -f 1)
  echo '{"architecture":"amd64","os":"linux","rootfs":{"type":"layers","diff_ids":["sha256:'"$layer"'"]}}' > image/config.json
  echo '[{"Config":"config.json","RepoTags":["example.com/app:'"$1"'"],"Layers":["layer.tar"]}]' > image/manifest.json
  tar -cf - -C image manifest.json config.json layer.tar
}
# new_version NAME TOML: the median seconds of `build`, `delta` and `patch` together. The far side has its own copy.
new_version() {
  local times=()
  mkdir "$1"
  { shared_spec | sed "s/^\[cluster\]/&\nname = \"$1\"/" && echo "$2" && nodes 0; } > "$1/cluster.toml"
  app 0 > "$1/app.tar"
  quietly kubebale init "$1" && quietly kubebale build "$1" || return
  for ((round = 1; round <= ROUNDS; round++)); do
    cp -r "$1/result" old && app $round > "$1/app.tar"
    times+=("$(timed sh -ec "kubebale build $1; kubebale delta old $1/result --out update; kubebale patch old update --out new")") || return
    quietly kubebale verify new || return
    rm -r old new update
  done
  rm -r "$1"
  middle "${times[@]}"
}
in_bases=$(new_version bases 'app = "app.tar"')
in_a_set=$(new_version sets $'[image-sets.apps]\nimages = ["app.tar"]')

cat <<TABLE
| $SITES sites, each with $(du -sm "$IMAGES" | cut -f 1) MiB of images | $(calc %.2f "$all") s | one site $(calc %.2f "$one") s | $(calc %.2f "$all / $one") times as long |
| Their results on disk | $((all_disk / 1024)) MiB | one site $((one_disk / 1024)) MiB | $(calc %.2f "$all_disk / $one_disk") times as much |
| That build's peak memory | $((memory / 1024)) MiB | | |
| Their review of one chart value and one flag | $(wc -l < review) lines | | shows $shows |
| \`build\`, \`delta\` and \`patch\` of a new 1 MB image in an image set | $(calc %.2f "$in_a_set") s | in the bases $(calc %.2f "$in_bases") s | $(calc %.3f "$in_a_set / $in_bases") of the time |
TABLE
