# An existing Secret with INTARSIA_DATABASE_URL, INTARSIA_BROKER_URL, INTARSIA_BLOB_URL and any AWS_ variables.
settingsSecret: ""

# The Dockerfile's two targets, built and pushed by you, as REGISTRY/NAME:TAG. `cuda` is needed only for GPU workers.
images:
  cpu: ""
  cuda: ""
imagePullSecrets: []

# An existing service account, for a cloud that grants the bucket through one.
serviceAccountName: ""

# An existing ReadWriteMany claim, if INTARSIA_BLOB_URL is file:///srv/intarsia/blobs and not a bucket.
blobClaim: ""

# More settings for every container, such as INTARSIA_CACHE_MIB: "4096".
env: {}

api:
  replicas: 2
  serviceType: ClusterIP
  # /healthz keeps the API, and so cost look-ups, in the Service while Redis is down.
  readinessPath: /readyz
  podAnnotations: {}
  resources:
    requests: { cpu: 500m, memory: 1Gi }

# A Deployment for each entry. Add one for each model of card, and select its nodes.
workers:
  cpu:
    device: cpu
    replicas: 1
    # Whole cores, with requests equal to limits: costs are measured with this many threads.
    resources:
      limits: { cpu: "4", memory: 8Gi }
    nodeSelector: {}
    tolerations: []
  gpu:
    device: cuda
    replicas: 0
    resources:
      limits: { cpu: "4", memory: 16Gi, nvidia.com/gpu: 1 }
    nodeSelector: {}
    tolerations:
      - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
