"""A batch script and the job that is imported from it do the same, on a real Slurm."""

from tests.conformance.test_slurm import MODULE, run, succeeded
from tests.support.importing import imported

SHOW = """
import os, sys
names = "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS", "SEED"
os.write(1, f"seen {[os.environ.get(name) for name in names]} {sys.argv[1:]}\\n".encode())
"""
SCRIPTS = {
    "nodes": """
        #SBATCH -N 2 --ntasks-per-node 1
        module load a
        export SEED=7
        ARGS="--nodes $SLURM_NNODES"
        srun bash -c "python show.py $ARGS --rank \\$SLURM_PROCID"
    """,
    "tasks": """
        #SBATCH -N 1 -n 2
        export SEED=$((3 + 4))
        srun python show.py 'a b'
    """,
    "whole": """
        #SBATCH --nodes=2
        #SBATCH --ntasks-per-node=2 --cpus-per-task=2
        python show.py before | cut -d ']' -f 2 | sed 's/^/seen /'
        srun python show.py first
        srun -N 1 -n 1 python show.py second
    """,
}


def test_each_process_sees_what_it_saw_before(folder):
    folder.write({"show.py": SHOW})
    for name, text in SCRIPTS.items():
        imported(folder, "#!/bin/bash" + text.replace("\n        ", "\n"), f"{name}.sbatch")
        folder.write({f"{name}-again.sbatch": folder.files("slurm")["job.sbatch"].encode()})
    run(folder, MODULE + "".join(f"; submit {name}; submit {name}-again" for name in SCRIPTS))
    for name, count in (("nodes", 2), ("tasks", 2), ("whole", 6)):
        before, after = (
            sorted(line for line in succeeded(folder, each).splitlines() if line[:4] == "seen")
            for each in (name, f"{name}-again")
        )
        assert (after, len(after)) == (before, count)
