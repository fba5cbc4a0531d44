#!/usr/bin/env bash
# Checks two hosts and the network between them. Both need the same YONDER_TOKEN.
set -euo pipefail
usage="usage: first_run.sh owner|initiator OWNER_ADDRESS [BENCH_OPTION...]"
role=${1:?$usage} address=${2:?$usage}
shift 2
(($#)) || set -- --cases 8,64MiB,8192x32KiB

case $role in
  owner)
    yonder doctor
    # Serve the initiator's checks until Ctrl-C.
    yonder bench --listen "$address:7470" &
    trap 'kill $! 2>/dev/null && wait' EXIT
    yonder doctor --listen "$address:7471"
    ;;
  initiator)
    yonder doctor
    yonder doctor "$address:7471"
    yonder bench "$address:7470" --op read "$@"
    yonder bench "$address:7470" --op write "$@"
    ;;
  *)
    echo "$usage" >&2
    exit 2
    ;;
esac
