# Two services share eight GPUs, and the one that customers see comes first.
version: 1
prometheus: {url: "http://127.0.0.1:9090"}

budgets:
  - {name: h100s, gpus: 8}

scaling:
  - name: search
    target:
      kubernetes: {namespace: default, deployment: search}
    replicas: {min: 1, max: 8}
    budget: {name: h100s, priority: 10, price: 6.88}
    signals:
      - duty_cycle: 60%
  - name: indexing
    target:
      kubernetes: {namespace: default, deployment: indexing}
    replicas: {min: 1, max: 8}
    budget: {name: h100s, price: 6.88}
    signals:
      - duty_cycle: 80%
