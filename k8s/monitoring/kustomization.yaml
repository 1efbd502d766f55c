# For a cluster with the Prometheus operator. Apply it in the overlay's namespace: see
# docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - pod-monitor.yaml
  - alerts.yaml
configMapGenerator:
  - name: repsnet-grafana
    files: [repsnet.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      labels: {grafana_dashboard: "1"}  # what Grafana's sidecar looks for
labels:
  - pairs:
      part: monitoring
      release: prometheus  # kube-prometheus-stack takes only objects with its Helm release's name
