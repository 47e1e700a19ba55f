# A Ray cluster whose GPU workers exist only while a pipeline needs them. Needs KubeRay 1.5.1
# or later, and the secrets aurora-s3 and aurora-driver: see docs/deployment.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: aurora
spec:
  rayVersion: "2.61.0"
  # The operator generates the token and gives it to every pod.
  authOptions:
    mode: token
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    # Long enough to keep the workers between two stages.
    idleTimeoutSeconds: 300
    securityContext: &unprivileged
      runAsNonRoot: true
      allowPrivilegeEscalation: false
      capabilities:
        drop: [ALL]
      seccompProfile:
        type: RuntimeDefault
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0"
    template:
      spec:
        restartPolicy: Never
        # On SIGTERM, Ray drains the node for up to 30 s, in which training saves its state.
        terminationGracePeriodSeconds: &grace 45
        containers:
          - name: ray-head
            image: &image aurora:cuda
            securityContext: *unprivileged
            env:
              # What the cluster can grow to, which Ray does not tell: see workerGroupSpecs.
              - {name: AURORA_NODES, value: 8x6cpu+1gpu}
            envFrom:
              - secretRef: {name: aurora-s3}
              - secretRef: {name: aurora-driver}
            resources:
              requests: {cpu: "4", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          terminationGracePeriodSeconds: *grace
          automountServiceAccountToken: false
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: *image
              securityContext: *unprivileged
              envFrom:
                - secretRef: {name: aurora-s3}
              resources:
                requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
---
# Ray's token does not cover PyTorch's rendezvous and NCCL, so only the cluster's own pods may
# reach those. The operator and job submitters need the job server, which asks for the token.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: aurora
spec:
  podSelector: &members
    matchLabels:
      ray.io/cluster: aurora
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *members
    - ports:
        - {protocol: TCP, port: 8265}
