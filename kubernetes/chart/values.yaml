# Build it from the Containerfile, and push it where your nodes can pull it.
image:
  repository: gpuscale
  tag: ""                     # the chart's appVersion
imagePullSecrets: []

exporter:
  enabled: true
  args: []
  # GPU Feature Discovery's label. On GKE, use an affinity on cloud.google.com/gke-accelerator instead.
  nodeSelector: {nvidia.com/gpu.present: "true"}
  affinity: {}
  tolerations: [{operator: Exists}]
  runtimeClassName: ""        # nvidia, where that is not the default runtime
  podResourcesPath: /var/lib/kubelet/pod-resources
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {memory: 128Mi}

agent:
  enabled: true
  replicas: 2
  args: []                    # such as --dry-run
  env: []
  # A rule file, as YAML. The chart adds `leader_election`, and grants routing's rights only if it has `routing`.
  rules:
    version: 1
  # Entries of a ClusterRole, for custom resources that are scaled.
  extraPermissions: []
  serviceAccountAnnotations: {}
  # A Secret that is mounted at /etc/gpuscale/secrets.
  secretName: ""
  # With a size, each agent's state outlives its pod. Without, a new pod learns from Prometheus' history again.
  storage: {size: "", className: ""}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}

podMonitor:
  enabled: true               # made only where the Prometheus operator is installed
  labels: {}
  interval: 15s
