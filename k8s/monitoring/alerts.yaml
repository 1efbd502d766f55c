# docs/operations.md says what to do about each.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: repsnet
spec:
  groups:
    - name: repsnet-serving
      rules:
        - alert: RepsnetNoModel
          # A lost head takes every series with it, so the service is remembered for an hour.
          expr: |
            group by (namespace) (last_over_time(ray_serve_application_status{job="repsnet"}[1h]))
            unless
            sum by (namespace) (ray_serve_deployment_replica_healthy{job="repsnet", deployment="model"}) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No replica of the model is healthy.
        - alert: RepsnetRequestsFail
          expr: |
            sum by (namespace) (rate(ray_repsnet_requests_total{status=~"5.."}[5m]))
            / sum by (namespace) (rate(ray_repsnet_requests_total[5m])) > 0.05
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: Over 5% of requests fail or find the queue full.
        - alert: RepsnetSlow
          expr: |
            histogram_quantile(0.95,
              sum by (namespace, route, le) (rate(ray_repsnet_request_seconds_bucket[10m]))) > 30
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Over 5% of replies take more than 30 s.
        - alert: RepsnetIndexDegraded
          expr: sum by (namespace) (rate(ray_repsnet_degraded_total[5m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Replies are made without a part of the index.
    - name: repsnet-worklist  # every ingress replica reports the same database
      rules:
        - alert: RepsnetDatabaseDown
          expr: min by (namespace) (ray_repsnet_worklist_database_up) == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: The worklist's database does not answer.
        - alert: RepsnetReportsUnsent
          expr: max by (namespace) (ray_repsnet_worklist_oldest_unsent_seconds) > 900
          labels: {severity: critical}
          annotations:
            summary: A signed report has waited over 15 minutes for the PACS or the RIS.
        - alert: RepsnetPacsSilent
          expr: min by (namespace) (ray_repsnet_worklist_pacs_silent_seconds) > 600
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: The PACS has not answered for 10 minutes, so no new study is listed.
        - alert: RepsnetUnfamiliarImages
          expr: |
            max by (namespace, model) (ray_repsnet_worklist_unfamiliar_ratio{weeks_ago="0"}) > 0.25
            and max by (namespace, model) (ray_repsnet_worklist_drafted{weeks_ago="0"}) >= 20
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: Over a quarter of this week's studies are unlike the model's training images.
    - name: repsnet-nodes
      rules:
        - alert: RepsnetNodeMemory
          # Ray kills tasks and actors at 95%.
          expr: |
            max by (namespace, pod) (ray_node_mem_used{job="repsnet"})
            / max by (namespace, pod) (ray_node_mem_total{job="repsnet"}) > 0.9
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A pod uses over 90% of its memory.
