# It needs the dataset that the pipeline makes. Its submitter is a copy of the pipeline's.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
  labels: {part: sweep}
spec:
  entrypoint: >-
    python jobs/sweep.py s3://$BUCKET/settings/sweep.yaml
    data=s3://$BUCKET/chest/dataset output=s3://$BUCKET/sweeps/chest
    backbones=s3://$BUCKET/backbones
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
