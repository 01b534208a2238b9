#!/usr/bin/env bash
# Train on several hosts with a plain mpirun, from MPICH or Open MPI.
#
#   launch/hosts.sh HOST[,HOST...] RANKS_PER_HOST solver.prototxt [FLAG ...]
#   launch/hosts.sh HOST[,HOST...] RANKS_PER_HOST [FLAG ...] script.py [ARGUMENT ...]
#
# Every host needs this working directory, the databases and this Python under the same paths.
# PYTHON and MPIRUN name other programs than those on the PATH.
set -euo pipefail
if (($# < 3)); then
  sed -n '2,8s/^# \{0,1\}//p' "$0" >&2
  exit 1
fi
IFS=, read -ra hosts <<<"$1"
per_host=$2
shift 2
verb=train # or run, for a script that is no plugin
previous=''
for word; do
  [[ $word != *.py || $word == -* || $previous == *-plugin ]] || verb=run
  previous=$word
done
slots=$(printf "%s:$per_host," "${hosts[@]}")
exec "${MPIRUN:-mpirun}" -np $((${#hosts[@]} * per_host)) -host "${slots%,}" \
  "$(command -v "${PYTHON:-python}")" -m mpicaffe "$verb" "$@"
