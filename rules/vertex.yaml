# A Vertex AI endpoint that scales on CPU while its GPUs are saturated. See docs/targets/vertex.md.
version: 1
interval: 1m

# Optional here: Vertex's own autoscaler does the scaling, and these readings only feed the status page.
prometheus:
  url: https://monitoring.googleapis.com/v1/projects/my-project/location/global/prometheus
  auth: google
  metrics: vertex

scaling:
  - name: vision
    target:
      vertex: {project: my-project, location: us-central1, endpoint: "1234567890", model: vision}
    replicas: {min: 1, max: 8}
    signals:
      - duty_cycle: 60%
