# Apply an overlay, not this. Secrets are only referred to: docs/cluster.md makes them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - network-policy.yaml
  - ray-cluster.yaml
  - pipeline-job.yaml
  - sweep-job.yaml
  - dashboard.yaml
  - ray-service.yaml
