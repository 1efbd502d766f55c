# It submits to the standing RayCluster, whose workers exist only while there is work.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: retrain
  labels: {part: retrain}
spec:
  schedule: 0 1 * * 6
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2  # a try goes on with the unfinished round; a refused model is no failure
      template:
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
              command: [bash, -c]
              args:
                - >-
                  ray job submit --address http://repsnet-head-svc:8265 --
                  python jobs/pipeline.py s3://$BUCKET/settings/chest.yaml
                  s3://$BUCKET/sources/chest/reports.csv s3://$BUCKET/chest
                  backbones=s3://$BUCKET/backbones --promote-to s3://$BUCKET/chest/production
                  $RETRAIN
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              envFrom:
                - configMapRef: {name: repsnet}
              env:
                - {name: RAY_AUTH_MODE, value: token}
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: repsnet-ray, key: auth_token}
              resources:
                requests: {cpu: 100m, memory: 256Mi}
                limits: {cpu: 1, memory: 1Gi}
              volumeMounts: [{name: temporary, mountPath: /tmp}]
          volumes: [{name: temporary, emptyDir: {}}]
