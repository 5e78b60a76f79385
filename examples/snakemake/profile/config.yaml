# A Snakemake profile that runs each job on Hearth. It needs Snakemake 8 or later, and a folder that the workers share:
#   pip install snakemake snakemake-executor-plugin-cluster-generic
#   cd examples/snakemake && snakemake --profile profile
executor: cluster-generic
cluster-generic-submit-cmd: submit.py
cluster-generic-status-cmd: status.py
cluster-generic-cancel-cmd: cancel.sh
cluster-generic-sidecar-cmd: sidecar.py
# How many are submitted at a time. Those that find no room wait at the master.
jobs: 200
max-status-checks-per-second: 50
seconds-between-status-checks: 2
latency-wait: 30
# Hearth enforces it, and Snakemake's own process inside each job takes about 100 MB of it.
default-resources:
  mem_mb: 1000
