targets: [k8s]
output: rendered
layout: folders # rendered/k8s/dev and rendered/k8s/prod
policy: policy.yaml
