# One run of the pipeline on the head of cluster.yaml. Each `kubectl create -f` starts another,
# which goes on from whatever an interrupted run left in AURORA_STORAGE.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  generateName: aurora-
spec:
  clusterSelector:
    ray.io/cluster: aurora
  entrypoint: run-pipeline
  runtimeEnvYAML: |
    env_vars:
      AURORA_PROJECT_REVISION: HEAD
