"""Join one all-reduce. In a cluster with servers, the first task adds to a variable on one."""

import os

import tensorflow as tf
from report import report

resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
cluster = resolver.cluster_spec()
if "ps" not in cluster.jobs:
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    report(total=int(strategy.reduce("SUM", strategy.run(lambda: tf.constant(1)), axis=None)))
    os._exit(0)  # TensorFlow's own exit waits for the peers, and fails if one has gone
elif (resolver.task_type, resolver.task_id) == (
    "chief" if "chief" in cluster.jobs else "worker",
    0,
):
    tf.config.experimental_connect_to_cluster(
        cluster, job_name=resolver.task_type, task_index=0, make_master_device_default=False
    )
    with tf.device("/job:ps/task:0"):
        total = tf.Variable(1)
    total.assign_add(1)
    report(total=int(total), device=total.device)
else:
    tf.distribute.Server(cluster, job_name=resolver.task_type, task_index=resolver.task_id).join()
