# Training and promotion on a schedule. An overlay takes it in under `components`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - cron-job.yaml
