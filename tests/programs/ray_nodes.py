"""Ask each node of the Ray cluster for its FROM_SETUP."""

import os

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from report import report

ray.init()
ask = ray.remote(num_cpus=0)(lambda: os.environ.get("FROM_SETUP"))
places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in ray.nodes()]
report(nodes=ray.get([ask.options(scheduling_strategy=place).remote() for place in places]))
