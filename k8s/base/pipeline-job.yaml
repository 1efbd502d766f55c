apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: pipeline
  labels: {part: pipeline}
spec:
  entrypoint: >-
    python jobs/pipeline.py s3://$BUCKET/settings/chest.yaml
    s3://$BUCKET/sources/chest/reports.csv s3://$BUCKET/chest backbones=s3://$BUCKET/backbones
  backoffLimit: 2  # each try gets a new cluster, and goes on from what the last one saved
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: repsnet
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          envFrom:  # its shell expands the entry point
            - configMapRef: {name: repsnet}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: 1, memory: 1Gi}
          volumeMounts: [{name: temporary, mountPath: /tmp}]
      volumes: [{name: temporary, emptyDir: {}}]
