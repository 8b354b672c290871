rules: ../mixed-cluster.yaml
routing:
  - name: a job that gains much gets an H100
    job: {workload: fine-tune, memory: 20GiB}
    expect: {tier: h100, waits: false, reason: stated in the rule file}
  - name: a job that gains little does not wait for one
    job: {workload: embeddings, memory: 8GiB, runtime: 10m}
    free: {h100: 0, a100: 0}
    expect: {tier: l4, waits: false}
  - name: notebooks stay on L4s
    job: {memory: 8GiB, labels: {app: notebook}}
    free: {l4: 0}
    expect: {tier: l4, waits: true}
  - name: a team at its limit goes elsewhere
    job: {workload: fine-tune, memory: 40GiB, labels: {team: research}}
    running:
      h100: [{gpus: 8, labels: {team: research}}]
    expect: {tier: a100}
