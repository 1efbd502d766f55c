# The one place for your image, bucket and sizes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: repsnet
resources:
  - ../../base
# components: [../../retrain]
images:
  - {name: repsnet, newName: registry.example.org/repsnet, newTag: cpu}
configMapGenerator:
  - name: repsnet
    behavior: merge
    literals:
      - BUCKET=repsnet
      - HEAD_MEMORY=8Gi  # a job's driver holds the dataset's text
      - WORKERS=8  # the most pods that a job's cluster grows to
      - WORKER_CPUS=8
      - WORKER_MEMORY=32Gi
      - WORKER_DISK=100Gi
      - SERVING_CPUS=2
      - SERVING_MEMORY=12Gi
      - RETRAIN=  # more for the scheduled pipeline, such as --worklist URL --pacs URL
transformers:
  - ../../job-clusters
