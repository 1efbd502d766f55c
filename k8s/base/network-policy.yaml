# Ray's ports run any code they are sent. Nothing may connect to a pod here, except as listed.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: repsnet
  labels: {part: shared}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:  # the namespace's own pods; Ray and NCCL choose their ports as they go
        - podSelector: {}
    - from:  # the operator follows jobs and deploys the service
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: ray-system}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}, {port: 8000}]
    - from:  # callers of the model, who also need the API key
        - namespaceSelector:
            matchLabels: {repsnet-client: "true"}
      ports: [{port: 8000}]
    - from:  # Prometheus
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 8080}]
