rules: ../llm.yaml
scaling:
  - name: it grows with the requests in flight
    steps:
      - {replicas: 2, signals: {in_flight: 190, kv_cache: 50%}, expect: {replicas: 4}}
  - name: a full KV cache grows it though requests are few
    steps:
      - {replicas: 2, signals: {in_flight: 20, kv_cache: 98%}, expect: {replicas: 3}}
  - name: it shrinks only with both signals in sight
    steps:
      - {replicas: 4, for: 20m, signals: {in_flight: 10}, expect: {replicas: 4, hold: signal_absent}}
      - {for: 11m, signals: {in_flight: 10, kv_cache: 5%}, expect: {replicas: 1}}
