# `dcompile build` renders each job under jobs/ for these targets, into rendered/.
targets: [vertex, azureml, k8s]
