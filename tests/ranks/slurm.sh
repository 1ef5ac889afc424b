#!/usr/bin/env bash
# Run jobs under a private Slurm of one node, with the MPICH wheel and with Open MPI, and compare them with one
# process. Needs root, Debian's slurm-wlm, libpmix-dev and openmpi-bin, and `make test`'s environment.
# Run it from the checkout.
set -euo pipefail
# The daemons get a network and processes of their own, which end with this script.
[ $$ = 1 ] || exec unshare --net --ipc --uts --pid --fork --mount-proc --kill-child "$0"
bin=$PWD/.venv/bin work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
hostname localhost
mount -t tmpfs none /dev/shm # MPICH names its shared memory by the job number, and those start again each time.
ip link set lo up
ip addr add 10.77.0.1/32 dev lo # Slurm resolves no name on a host with only a loopback address.

export SLURM_CONF=$work/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=covey
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$work/munge
StateSaveLocation=$work
SlurmdSpoolDir=$work
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=localhost CPUs=4
PartitionName=all Nodes=localhost Default=YES
END
mungekey --keyfile "$work/key"
munged --foreground --force --socket "$work/munge" --key-file "$work/key" --pid-file "$work/munged.pid" \
  --seed-file "$work/seed" 2>"$work/munged.log" &
sleep 1
slurmctld -D 2>"$work/slurmctld.log" &
slurmd -D 2>"$work/slurmd.log" &
for _ in {1..30}; do [ "$(sinfo -h -o %t)" = idle ] && break || sleep 1; done

run_srun() { timeout 300 srun -n 3 "$@" </dev/null; }
mkdir "$work"/{one,mpich,openmpi}
"$bin/python" tests/ranks/every_method.py "$work/one"
job=("$bin/covey" cluster buckshot "$work/one/c400" -k 4 --json)

run_srun --mpi=pmi2 "$bin/python" tests/ranks/every_method.py "$work/mpich"
run_srun --mpi=pmi2 "${job[@]}" >"$work/mpich.json"
MPI4PY_LIBMPI=libmpi.so.40 run_srun --mpi=pmix "$bin/python" tests/ranks/every_method.py "$work/openmpi"
MPI4PY_LIBMPI=libmpi.so.40 run_srun --mpi=pmix "${job[@]}" >"$work/openmpi.json"
run_srun --mpi=pmi2 "$bin/covey" evaluate "$work/one/c400" buckshot-4 --json >"$work/ranks.json"
"$bin/covey" evaluate "$work/one/c400" buckshot-4 --json | cmp - "$work/ranks.json"
run_srun --mpi=pmi2 "$bin/covey" export "$work/one/c400" buckshot-4 -o "$work/export.db"
[ -s "$work/export.db" ]
run_srun --mpi=none "${job[@]}" 2>"$work/refused" || true
grep "3 separate jobs" "$work/refused"

# Only the last rank fails, and that must end the others.
status=0
timeout 20 srun -n 3 --mpi=pmi2 sh -c '[ $SLURM_PROCID = 2 ] && c=missing || c=c400; "$0" cluster hac "$1/$c" -k 2' \
  "$bin/covey" "$work/one" </dev/null 2>"$work/failed" || status=$?
[ $status != 0 ]
[ $status != 124 ]
[ "$(grep -c "covey: " "$work/failed")" = 1 ]

"$bin/python" - "$work" <<'END'
import json, pickle, sys
from numpy.testing import assert_equal

expected = pickle.load(open(f"{sys.argv[1]}/one/0.pickle", "rb"))
for mpi in ("mpich", "openmpi"):
    assert_equal(pickle.load(open(f"{sys.argv[1]}/{mpi}/2.pickle", "rb")), expected)
    assert len(json.load(open(f"{sys.argv[1]}/{mpi}.json"))["ranks"]) == 3
print(f"{len(expected)} results agree under srun, with both libraries.")
END
