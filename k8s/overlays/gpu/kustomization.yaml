# The one place for your image, bucket and sizes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: repsnet
resources:
  - ../../base
# components: [../../retrain]
images:
  - {name: repsnet, newName: registry.example.org/repsnet, newTag: gpu}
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
      - WORKER_GPUS=1  # several in one pod talk faster: raise the CPUs and memory with it
      - SERVING_CPUS=2
      - SERVING_MEMORY=12Gi
      - RETRAIN=train.gpu=true  # more for the scheduled pipeline, such as --worklist URL --pacs URL
transformers:
  - ../../job-clusters
patches:
  - {path: ray-cluster.yaml, target: {kind: RayCluster}}
  - {path: ray-service.yaml, target: {kind: RayService}}
  - path: pipeline-job.yaml
  - path: sweep-job.yaml
replacements:
  - source: {kind: ConfigMap, name: repsnet, fieldPath: data.WORKER_GPUS}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.workerGroupSpecs.0.template.spec.containers.0.resources.limits.[nvidia.com/gpu]
