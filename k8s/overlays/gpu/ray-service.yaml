- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/containers/0/resources/limits/nvidia.com~1gpu
  value: 1
- op: add
  path: /spec/rayClusterConfig/workerGroupSpecs/0/template/spec/tolerations
  value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
- op: replace
  path: /spec/serveConfigV2
  value: |
    http_options: {host: 0.0.0.0, port: 8000}
    logging_config: {enable_access_log: false}
    applications:
      - name: repsnet
        import_path: repsnet.serving.application:build
        args: {model: "s3://BUCKET/chest/run"}
        deployments:
          - name: ingress
            autoscaling_config: {min_replicas: 2, max_replicas: 4, target_ongoing_requests: 16}
          - name: model
            autoscaling_config: {min_replicas: 2, max_replicas: 4, target_ongoing_requests: 4}
            ray_actor_options: {num_cpus: 0.9, num_gpus: 1}
