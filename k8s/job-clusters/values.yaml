# Puts the values of the ConfigMap `repsnet` where the base has their names.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: values
replacements:
  - source: {kind: ConfigMap, name: repsnet, fieldPath: data.BUCKET}
    targets:
      - select: {kind: RayService}
        fieldPaths:
          - spec.serveConfigV2
        options: {delimiter: /, index: 2}
  - source: {kind: ConfigMap, name: repsnet, fieldPath: data.HEAD_MEMORY}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.headGroupSpec.template.spec.containers.0.resources.requests.memory
          - spec.headGroupSpec.template.spec.containers.0.resources.limits.memory
  - source: {kind: ConfigMap, name: repsnet, fieldPath: data.WORKERS}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.workerGroupSpecs.0.maxReplicas
  - source: {kind: ConfigMap, name: repsnet, fieldPath: data.WORKER_CPUS}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.workerGroupSpecs.0.template.spec.containers.0.resources.requests.cpu
          - spec.workerGroupSpecs.0.template.spec.containers.0.resources.limits.cpu
  - source: {kind: ConfigMap, name: repsnet, fieldPath: data.WORKER_MEMORY}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.workerGroupSpecs.0.template.spec.containers.0.resources.requests.memory
          - spec.workerGroupSpecs.0.template.spec.containers.0.resources.limits.memory
  - source: {kind: ConfigMap, name: repsnet, fieldPath: data.WORKER_DISK}
    targets:
      - select: {kind: RayCluster}
        fieldPaths:
          - spec.workerGroupSpecs.0.template.spec.containers.0.resources.requests.ephemeral-storage
  - source: {kind: ConfigMap, name: repsnet, fieldPath: data.SERVING_CPUS}
    targets:
      - select: {kind: RayService}
        fieldPaths:
          - spec.rayClusterConfig.workerGroupSpecs.0.template.spec.containers.0.resources.requests.cpu
          - spec.rayClusterConfig.workerGroupSpecs.0.template.spec.containers.0.resources.limits.cpu
  - source: {kind: ConfigMap, name: repsnet, fieldPath: data.SERVING_MEMORY}
    targets:
      - select: {kind: RayService}
        fieldPaths:
          - spec.rayClusterConfig.workerGroupSpecs.0.template.spec.containers.0.resources.requests.memory
          - spec.rayClusterConfig.workerGroupSpecs.0.template.spec.containers.0.resources.limits.memory
