# A standing cluster for `ray job submit`. Each RayJob gets a copy of it: see ../job-clusters.
# Names in capitals stand for the overlay's values.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: repsnet
  labels: {part: cluster}
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token, secretName: repsnet-ray}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 300
    securityContext: &unprivileged
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # it runs the jobs' drivers, and none of their workers
      object-store-memory: "1000000000"
    template:
      metadata:  # a cluster does not outlive its head
        annotations:
          cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
          karpenter.sh/do-not-disrupt: "true"
      spec:
        serviceAccountName: repsnet
        terminationGracePeriodSeconds: 120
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
            envFrom:
              - &store {secretRef: {name: repsnet-s3}}
              - &hospital {secretRef: {name: repsnet-hospital, optional: true}}
              - secretRef: {name: repsnet-study, optional: true}
            env: &drain  # after SIGTERM, training saves a checkpoint within this time
              - {name: RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S, value: "100"}
            resources:
              requests: {cpu: 2, memory: HEAD_MEMORY, ephemeral-storage: 20Gi}
              limits: {cpu: 2, memory: HEAD_MEMORY}
            startupProbe: &starting
              httpGet: &health {path: /api/healthz, port: 52365}
              timeoutSeconds: 5
              failureThreshold: 30
            readinessProbe: &ready {httpGet: *health, timeoutSeconds: 5}
            livenessProbe: &alive {httpGet: *health, timeoutSeconds: 5, failureThreshold: 30}
            volumeMounts: &mounts
              - {name: shared-memory, mountPath: /dev/shm}
              - {name: temporary, mountPath: /tmp}
              - {name: cache, mountPath: /home/repsnet/.cache}
        volumes:
          - name: shared-memory
            emptyDir: {medium: Memory, sizeLimit: 2Gi}
          - &temporary {name: temporary, emptyDir: {}}
          - &cache {name: cache, emptyDir: {}}
  workerGroupSpecs:
    - groupName: workers
      minReplicas: 0
      maxReplicas: 0  # WORKERS
      rayStartParams:
        object-store-memory: "4000000000"
      template:
        spec:
          serviceAccountName: repsnet
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 120
          securityContext: *not-root
          containers:
            - name: ray
              image: repsnet
              securityContext: *read-only
              envFrom: [*store, *hospital]
              env: *drain
              resources:
                requests: {cpu: WORKER_CPUS, memory: WORKER_MEMORY, ephemeral-storage: WORKER_DISK}
                limits: {cpu: WORKER_CPUS, memory: WORKER_MEMORY}
              startupProbe: *starting
              readinessProbe: *ready
              livenessProbe: *alive
              volumeMounts: *mounts
          volumes:
            - name: shared-memory  # Ray's object store, and NCCL's buffers
              emptyDir: {medium: Memory, sizeLimit: 8Gi}
            - *temporary
            - *cache
