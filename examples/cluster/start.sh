#!/usr/bin/env bash
# Starts Dynamo's frontend and Ferrule workers on this machine. Ctrl-C stops them all.
#
#   [ROLES="prefill decode"] [PORT=8000] examples/cluster/start.sh [MODEL] [worker flags]
#
# docs/scaling.md has the install. Dynamo's event publishers listen on every interface, whatever the settings below.
set -euo pipefail

registry=$(mktemp -d)
export DYN_DISCOVERY_BACKEND=file DYN_FILE_KV=$registry
export DYN_TCP_RPC_HOST=127.0.0.1 DYN_TCP_RESPONSE_STREAM_HOST=127.0.0.1
export DYN_EVENT_PLANE_HOST=127.0.0.1 DYN_SYSTEM_HOST=127.0.0.1
export DYN_LOG=${DYN_LOG:-warn}

stop() {
  # shellcheck disable=SC2046
  kill $(jobs -p) 2>/dev/null || true
  wait
  rm -rf "$registry"
}
trap stop EXIT
trap 'exit 0' INT TERM

# Without this wait for a worker's first word, a refused stream would begin with 200.
DYN_HTTP_PRE_COMMIT_ERROR_PEEK_MS=15000 python -m dynamo.frontend \
  --http-host 127.0.0.1 --http-port "${PORT:-8000}" --router-mode kv &

read -ra roles <<<"${ROLES:-prefill decode}"
threads=$(($(getconf _NPROCESSORS_ONLN) / ${#roles[@]}))
for role in "${roles[@]}"; do
  python -m ferrule worker --role "$role" --threads $((threads > 0 ? threads : 1)) "$@" &
done
echo "The API will be on http://127.0.0.1:${PORT:-8000}/v1 once every worker has joined." >&2
wait -n
