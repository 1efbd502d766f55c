# Apply an overlay, not this. Secrets are only referred to: docs/kubernetes.md makes them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - service-accounts.yaml
  - network-policy.yaml
  - ray-cluster.yaml
  - pipeline-job.yaml
  - sweep-job.yaml
  - dashboard.yaml
  - ray-service.yaml
  - disruption-budget.yaml
configMapGenerator:
  - name: repsnet  # an overlay changes what it must; ../job-clusters puts each where it belongs
    options: {disableNameSuffixHash: true, labels: {part: shared}}
    literals:
      - BUCKET=repsnet
      - HEAD_MEMORY=8Gi
      - WORKERS=8
      - WORKER_CPUS=8
      - WORKER_MEMORY=32Gi
      - WORKER_DISK=100Gi
      - SERVING_CPUS=2
      - SERVING_MEMORY=12Gi
