#!/bin/sh
# Does what a boot would do, so that an install needs no reboot.
set -eu

# Modules may be built in and sysctls locked. The kubelet reports what is really missing.
modprobe -a overlay br_netfilter || true
/usr/lib/systemd/systemd-sysctl /etc/sysctl.d/90-kubebale.conf || true

if [ -e /etc/tmpfiles.d/kubebale-etcd.conf ]; then
  systemd-sysusers /etc/sysusers.d/kubebale-etcd.conf || true
  systemd-tmpfiles --create /etc/tmpfiles.d/kubebale-etcd.conf || true
fi

mkdir -p /etc/kubernetes/manifests /run/kubebale
for resolver in /run/systemd/resolve/resolv.conf /etc/resolv.conf /dev/null; do
  [ ! -e "$resolver" ] || break
done
ln -sf "$resolver" /run/kubebale/resolv.conf
