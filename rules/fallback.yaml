# Spot H100s first, then on-demand H100s, then A100s. See docs/targets/README.md.
version: 1
prometheus:
  url: http://127.0.0.1:9090

scaling:
  - name: vision
    targets:
      - target: {gce: {project: my-project, zone: us-central1-a, name: h100-spot}}
      - target: {gce: {project: my-project, zone: us-central1-a, name: h100}}
        max: 4
      - target: {gce: {project: my-project, zone: us-central1-b, name: a100}}
        capacity: 0.5 # measure your own ratio with `gpuscale bench`
    stock_out: {after: 15m, retry: 30m}
    replicas: {min: 2, max: 16} # in H100s
    replica_label: instance
    ready: {http: "http://{address}:8000/health"}
    signals:
      - duty_cycle: 60%
