# optuna-dashboard has no authentication, so it listens on its pod's loopback and has no Service.
# Open it with `kubectl port-forward deployment/dashboard 8080`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dashboard
  labels: {part: dashboard}
spec:
  selector:
    matchLabels: {part: dashboard}
  template:
    metadata:
      labels: {part: dashboard}
    spec:
      serviceAccountName: repsnet-reader
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: dashboard
          image: repsnet
          command: [repsnet, dashboard, "s3://$(BUCKET)/sweeps/chest", --port, "8080"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          envFrom:
            - configMapRef: {name: repsnet}
            - secretRef: {name: repsnet-s3}
            - secretRef: {name: repsnet-study, optional: true}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: 1, memory: 2Gi}
          readinessProbe:
            exec: &answers
              command:
                - python
                - -c
                - import urllib.request as r; r.urlopen("http://127.0.0.1:8080/api/meta")
            timeoutSeconds: 10
          livenessProbe: {exec: *answers, timeoutSeconds: 10, failureThreshold: 12}
          volumeMounts:
            - {name: temporary, mountPath: /tmp}
            - {name: cache, mountPath: /home/repsnet/.cache}
      volumes:
        - {name: temporary, emptyDir: {}}
        - {name: cache, emptyDir: {}}
