#!/usr/bin/env bash
# Train under Slurm until the job is done, however often it is pre-empted or runs out of time.
#
#   sbatch --nodes=2 --ntasks-per-node=8 --time=4:00:00 launch/slurm.sh solver.prototxt [FLAG ...]
#   sbatch ... launch/slurm.sh [FLAG ...] script.py [ARGUMENT ...]
#
# PYTHON and MPIRUN name other programs than those on the PATH; MPIRUN may have options.
# RETRIES failed runs in a row are tried again (2).
# In a job array, %a in the arguments stands for the task's index.
#
# The warning comes 180 s before the time limit: allow for one iteration and one snapshot.
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --job-name=mpicaffe
set -u
: "${SLURM_JOB_ID:?submit this script with sbatch}" "${1:?give the solver file or a script}"
read -ra mpirun <<<"${MPIRUN:-mpirun}"
job=$SLURM_JOB_ID
if [[ -n ${SLURM_ARRAY_TASK_ID:-} ]]; then
  job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID # the last task's own id names the whole array
  set -- "${@//%a/$SLURM_ARRAY_TASK_ID}"
fi
verb=train # or run, for a script that is no plugin
previous=''
for word; do
  [[ $word != *.py || $word == -* || $previous == *-plugin ]] || verb=run
  previous=$word
done
failures=.mpicaffe-failures-$job
launcher='' warned=''

# An mpirun that cannot write its ranks' log ends the job. tee goes on when the disk is full.
exec 2> >(trap '' TERM USR1 && exec tee /dev/null >&2)

# USR1 is the one signal that every launcher hands on to its ranks. Slurm sends them TERM itself.
trap 'warned=yes; [[ -z $launcher ]] || kill -USR1 "$launcher" 2>/dev/null' USR1
trap : TERM
"${mpirun[@]}" "$(command -v "${PYTHON:-python}")" -m mpicaffe "$verb" \
  --resume --snapshot_minutes=30 "$@" &
launcher=$!
while kill -0 "$launcher" 2>/dev/null; do wait "$launcher"; done # a signal cuts `wait` short
wait "$launcher"
status=$?

requeue() {
  scontrol requeue "$job" && sleep 60 # Slurm ends this run; it must not look finished
  exit $((status ? status : 75))
}

# Slurm itself requeues a job that it pre-empts, and a cancelled job must stay so.
state=$(squeue --noheader --job="$job" --format=%T)
if [[ ${state:-RUNNING} == RUNNING ]]; then
  # After a signal the launcher's status is not relied on: a finished job's next run does nothing.
  if ((status == 75)) || [[ -n $warned ]]; then
    rm -f "$failures"
    requeue
  elif ((status)) && echo "$status" >>"$failures" && (($(wc -l <"$failures") <= ${RETRIES:-2})); then
    echo "The run failed with status $status; trying again" >&2
    requeue
  fi
fi
rm -f "$failures"
exit "$status"
