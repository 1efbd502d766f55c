- op: add
  path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources/limits/nvidia.com~1gpu
  value: WORKER_GPUS
- op: add
  path: /spec/workerGroupSpecs/0/template/spec/tolerations
  value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
- op: add
  path: /spec/workerGroupSpecs/0/template/spec/affinity
  value:  # a card of 24 GB or more, wherever NVIDIA's feature discovery has labelled the node
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: nvidia.com/gpu.memory, operator: Gt, values: ["22000"]}]
          - matchExpressions: [{key: nvidia.com/gpu.memory, operator: DoesNotExist}]
