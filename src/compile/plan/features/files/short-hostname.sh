#!/bin/sh
# The cloud knows a machine by the first label of its host name.
set -eu
name=$(cat /etc/hostname 2> /dev/null || hostname)
hostname "${name%%.*}"
