# Route Slurm jobs that are submitted with: sbatch --hold --gres=gpu:1 --comment='gpuscale: memory=30GiB'
version: 1
interval: 15s

tiers:
  - {name: h100, gpu: H100 SXM, price: 6.88, count: 8, slurm: {partition: h100}}
  - {name: a100, gpu: A100 40GB, price: 2.74, count: 4, slurm: {partition: a100}}
  - {name: t4, gpu: T4, price: 0.53, count: 2, slurm: {partition: t4}}

routing:
  queue: {slurm: {}}
  rules:
    - {name: students, when: {labels: {account: students}}, tiers: [a100, t4]}
