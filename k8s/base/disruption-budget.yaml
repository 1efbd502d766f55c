# For pods that an operator makes, Kubernetes can count only a whole number that must stay.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: model
  labels: {part: service}
spec:
  minAvailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # a pod with no replica on it is never ready
  selector:
    matchLabels: {part: service, ray.io/node-type: worker}
