"""Join one MPI all-reduce."""

from mpi4py import MPI
from report import report

world = MPI.COMM_WORLD
report(rank=world.rank, total=world.allreduce(2**world.rank))
