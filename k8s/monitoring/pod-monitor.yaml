# Ray's port on every pod, which has the server's metrics too. Serve's port would reach any replica.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: repsnet
spec:
  selector:
    matchLabels: {ray.io/is-ray-node: "yes"}
  podTargetLabels: [ray.io/cluster]
  podMetricsEndpoints:
    - port: metrics
      interval: 30s
      authorization:  # Ray's token guards this port too
        credentials: {name: repsnet-ray, key: auth_token}
      relabelings:
        - {action: replace, targetLabel: job, replacement: repsnet}
