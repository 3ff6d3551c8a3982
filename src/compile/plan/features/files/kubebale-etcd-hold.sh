#!/bin/sh
# Fences an empty disk before the kubelet starts. A node's archive requires this program, since a base without it
# would let etcd start without asking.
exec "$(dirname "$0")/kubebale-etcd-join" hold
