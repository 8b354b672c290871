rules: ../slurm.yaml
routing:
  - name: a job takes the cheapest partition that fits
    job: {memory: 30GiB}
    expect: {tier: a100}
  - name: students never get an H100
    job: {memory: 60GiB, labels: {account: students}}
    expect: {tier: none, reason: students}
