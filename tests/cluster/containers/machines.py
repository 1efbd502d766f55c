"""A node provider for Ray's launcher, with two given machines in place of AWS's."""

from pathlib import Path

from ray.autoscaler import tags
from ray.autoscaler._private.local.node_provider import LocalNodeProvider


class Machines(LocalNodeProvider):
    def __init__(self, provider_config, cluster_name):
        super().__init__(provider_config, cluster_name)
        # A cloud would tell the head's autoscaler of the head.
        on_the_head = Path("~/ray_bootstrap_key.pem").expanduser().exists()
        if on_the_head and not self.non_terminated_nodes({}):
            head = {
                tags.TAG_RAY_NODE_KIND: tags.NODE_KIND_HEAD,
                tags.TAG_RAY_USER_NODE_TYPE: "head",
                tags.TAG_RAY_NODE_STATUS: tags.STATUS_UP_TO_DATE,
            }
            self.create_node({}, head, 1)
