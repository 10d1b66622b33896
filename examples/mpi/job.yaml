name: digits-mpi
description: Softmax regression on scikit-learn's handwritten digits, with gradients summed over MPI.
image: docker.io/acme/digits-mpi:1.0 # holds train.py, mpich, mpi4py, scikit-learn and sshd
framework: mpi
nodes: 2
command: python -m mpi4py train.py # so that an exception in one rank ends the others
args: {steps: 300}
mpi: {implementation: mpich} # pip install mpich
hosts: gpu[01-04]
