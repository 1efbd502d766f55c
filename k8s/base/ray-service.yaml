# The model at http://model-serve-svc.repsnet:8000, on a cluster of its own.
# Names in capitals stand for the overlay's values. BUCKET is found by the slashes before it.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: model
  labels: {part: service}
spec:
  serveConfigV2: |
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
            ray_actor_options: {num_cpus: 0.9}
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions: {mode: token, secretName: repsnet-ray}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      securityContext: &unprivileged
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
    headGroupSpec:
      rayStartParams: {num-cpus: "0", object-store-memory: "500000000"}
      template:
        metadata:  # a cluster does not outlive its head
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
            karpenter.sh/do-not-disrupt: "true"
        spec:
          serviceAccountName: repsnet-reader
          securityContext: &not-root
            runAsNonRoot: true
            runAsUser: 1000
            runAsGroup: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray
              image: repsnet
              securityContext: &read-only
                <<: *unprivileged
                readOnlyRootFilesystem: true
              ports:
                - {name: gcs-server, containerPort: 6379}
                - {name: dashboard, containerPort: 8265}
                - &serve {name: serve, containerPort: 8000}
              envFrom:  # the application is built here, from the model's card
                - secretRef: {name: repsnet-s3}
              resources:
                requests: {cpu: 1, memory: 4Gi}
                limits: {cpu: 2, memory: 4Gi}
              startupProbe: &starting
                httpGet: &health {path: /api/healthz, port: 52365}
                timeoutSeconds: 5
                failureThreshold: 30
              readinessProbe: {httpGet: *health, timeoutSeconds: 5}
              livenessProbe: &alive {httpGet: *health, timeoutSeconds: 5, failureThreshold: 30}
              volumeMounts: &mounts
                - {name: shared-memory, mountPath: /dev/shm}
                - {name: temporary, mountPath: /tmp}
                - {name: cache, mountPath: /home/repsnet/.cache}
          volumes: &volumes
            - name: shared-memory
              emptyDir: {medium: Memory, sizeLimit: 1Gi}
            - {name: temporary, emptyDir: {}}
            - {name: cache, emptyDir: {}}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2  # one serves while the other's node is drained
        maxReplicas: 5  # a roll-out needs room for one more replica of the model
        rayStartParams: {object-store-memory: "500000000"}
        template:
          metadata:
            labels: {part: service}
          spec:
            serviceAccountName: repsnet-reader
            automountServiceAccountToken: false
            terminationGracePeriodSeconds: 930  # the pod goes sooner, once it is empty
            securityContext: *not-root
            containers:
              - name: ray
                image: repsnet
                securityContext: *read-only
                ports: [*serve]
                envFrom:
                  - secretRef: {name: repsnet-s3}
                  - secretRef: {name: repsnet-hospital, optional: true}
                env:
                  # After SIGTERM: 300 s to start replicas elsewhere, then the 600 s that a replica
                  # has for its last requests. With less, Serve stops it before it is replaced.
                  - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "900"}
                  - name: REPSNET_API_KEY
                    valueFrom:
                      secretKeyRef: {name: repsnet-api, key: key}
                  - name: REPSNET_OIDC_SECRET
                    valueFrom:
                      secretKeyRef: {name: repsnet-api, key: oidc-secret, optional: true}
                resources:
                  requests: {cpu: SERVING_CPUS, memory: SERVING_MEMORY, ephemeral-storage: 20Gi}
                  limits: {cpu: SERVING_CPUS, memory: SERVING_MEMORY}
                startupProbe: *starting
                readinessProbe:  # a node takes requests only while Serve's proxy on it does
                  httpGet: {path: /-/healthz, port: 8000}
                  timeoutSeconds: 5
                  periodSeconds: 5
                  failureThreshold: 1
                livenessProbe: *alive
                volumeMounts: *mounts
            volumes: *volumes
