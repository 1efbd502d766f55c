apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: pipeline
spec:
  entrypoint: >-
    python jobs/pipeline.py s3://$BUCKET/settings/chest.yaml
    s3://$BUCKET/sources/chest/reports.csv s3://$BUCKET/chest backbones=s3://$BUCKET/backbones
    train.gpu=true
