# Give up the last GPU when idle, and wake on a signal from outside the replicas.
version: 1
prometheus: {url: "http://127.0.0.1:9090"}

scaling:
  - name: ocr
    target:
      kubernetes: {namespace: default, deployment: ocr}
    replicas: {min: 0, max: 8}
    scale_to_zero: {after: 15m}
    signals:
      - duty_cycle: 60%
      - name: requests
        query: 'sum(rate(gateway_requests_total{service="ocr"}[1m]))'
        wake_above: 0
        empty: zero           # the gateway has no series until the first request
