apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
spec:
  entrypoint: >-
    python jobs/sweep.py s3://$BUCKET/settings/sweep.yaml
    data=s3://$BUCKET/chest/dataset output=s3://$BUCKET/sweeps/chest
    backbones=s3://$BUCKET/backbones train.gpu=true
