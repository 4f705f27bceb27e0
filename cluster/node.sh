#!/usr/bin/env bash
# Runs one Ray node in the foreground, until SIGTERM. Other options go to `ray start`.
#
#   node.sh head [OPTION...]
#   node.sh worker HEAD:PORT [OPTION...]
set -euo pipefail

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

case "${1:-}" in
  head)
    # The dashboard speaks plain HTTP, so it is reached through an SSH tunnel.
    role=(--head --dashboard-host=127.0.0.1)
    shift
    ;;
  worker)
    role=(--address="${2:?give the head node as HOST:PORT}")
    shift 2
    ;;
  *)
    echo "Usage: node.sh head [OPTION...] | node.sh worker HEAD:PORT [OPTION...]" >&2
    exit 2
    ;;
esac

ulimit -n "$(ulimit -Hn)" 2>/dev/null || true
# With usage statistics off, Ray still reports that fact, unless the URL is invalid.
export RAY_USAGE_STATS_REPORT_URL=disabled
exec ray start "${role[@]}" --disable-usage-stats --block "$@"
