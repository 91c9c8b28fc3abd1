"""A script that runs a Ray cluster of two one-core nodes on loopback.

It prints the cluster's address and the process id of the second node, and exits when its stdin closes.
Start it only through the `cluster` fixture, whose environment prevents requests outside the cluster.
"""

import sys

from ray.cluster_utils import Cluster

NODE_RESOURCES = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 200_000_000}

if __name__ == "__main__":
    cluster = Cluster(initialize_head=True, head_node_args={**NODE_RESOURCES, "include_dashboard": False})
    second_node = cluster.add_node(**NODE_RESOURCES)
    print(cluster.address, second_node.all_processes["raylet"][0].process.pid, flush=True)
    sys.stdin.read()
    cluster.shutdown()
