# Read the exporters directly, with no Prometheus.
version: 1
exporters:
  - {url: "http://gpu1:9445", labels: {pool: vision}}
  - {url: "http://gpu2:9445", labels: {pool: vision}}

scaling:
  - name: vision
    target:
      kubernetes: {namespace: default, deployment: vision}
    replicas: {min: 1, max: 16}
    gpus: {pool: vision}      # left out: the GPUs that the target's pods own
    signals:
      - duty_cycle: 60%
