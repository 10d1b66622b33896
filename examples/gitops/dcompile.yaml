targets: [k8s]
output: rendered
