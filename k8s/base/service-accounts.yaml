# Bind a cloud role to each, and the secret repsnet-s3 needs no keys.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: repsnet  # jobs: they read and write the bucket
  labels: {part: shared}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: repsnet-reader  # the model's service and the dashboard: they only read it
  labels: {part: shared}
