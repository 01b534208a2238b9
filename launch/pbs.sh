#!/usr/bin/env bash
# Train under PBS until the job is done: a run that is out of time submits the next one.
#
#   qsub -v SOLVER=solver.prototxt,FLAGS=--snapshot_keep=3 launch/pbs.sh
#   qsub -v SCRIPT=solve.py,ARGUMENTS='0 voc',FLAGS=--snapshot_keep=3 launch/pbs.sh
#
# Set the resources in a copy of this file, because the next run does not get qsub's options.
# PYTHON and MPIRUN name other programs than those on the PATH. RETRIES failed runs in a row are
# tried again (2).
#
#PBS -l select=2:ncpus=8:mpiprocs=8
#PBS -l walltime=04:00:00
#PBS -N mpicaffe
#PBS -j oe
#PBS -r y
#PBS -V
set -u
: "${PBS_JOBID:?submit this script with qsub}"
script=$(realpath "$0")
cd "$PBS_O_WORKDIR" || exit
read -ra mpirun <<<"${MPIRUN:-mpirun}"
read -ra flags <<<"${FLAGS:-}"
read -ra arguments <<<"${ARGUMENTS:-}"
if [[ -z ${SOLVER:-} ]]; then
  verb=run flags+=("${SCRIPT:?give a solver file or a script: qsub -v SOLVER=FILE}" "${arguments[@]}")
else
  verb=train flags=("$SOLVER" "${flags[@]}")
fi

# PBS gives no warning. A minute is left for launching, and for submitting the next run.
walltime=$(qstat -f "$PBS_JOBID" | sed -n 's/^ *Resource_List.walltime = //p')
if IFS=: read -r hours minutes seconds <<<"$walltime" && [[ -n $seconds ]]; then
  limit=$((10#$hours * 3600 + 10#$minutes * 60 + 10#$seconds - 60))
  flags=("--time_limit=$((limit > 0 ? limit : 0))" "${flags[@]}")
fi

ended=''
trap 'ended=yes' TERM # by qdel, or by a pre-emption, after which PBS itself runs the job again
"${mpirun[@]}" "$(command -v "${PYTHON:-python}")" -m mpicaffe "$verb" \
  --resume --snapshot_minutes=30 "${flags[@]}"
status=$?

export FAILURES=$((status == 75 ? 0 : ${FAILURES:-0} + 1))
if ((status != 0 && FAILURES <= ${RETRIES:-2})) && [[ -z $ended ]]; then
  qsub -W "depend=afterany:$PBS_JOBID" "$script" || exit
fi
exit "$status"
