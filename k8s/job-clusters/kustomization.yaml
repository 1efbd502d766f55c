# Transformers, which an overlay runs in this order after its own patches.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - values.yaml
  - copies.yaml
