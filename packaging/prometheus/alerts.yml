# Prometheus alert rules for Hearth: name this file under `rule_files`.
#
# Each rule takes all the masters of one scrape job together, so that an alert lasts through a change of leader.
# Give each cluster a job of its own.
groups:
  - name: hearth
    rules:
      # The only rule that names the job. A single master that is down cannot say so itself.
      - alert: HearthDown
        expr: max by (job) (up{job="hearth"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No master answers Prometheus"
          description: "All masters are down or cut off, or they refuse the token. Look at their logs."

      # One master that hears no leader may only be cut off, so all must agree.
      - alert: HearthNoLeader
        expr: min by (job) (hearth_problems{kind="no_leader"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No master leads"
          description: "Nothing is granted or accepted, and running work goes on. `hearth status` names the masters that are missing."

      - alert: HearthStoreUnwritable
        expr: max by (job) (hearth_problems{kind="store_unwritable"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The master cannot write its store"
          description: "New applications are refused. `hearth status` gives the path and the cause."

      - alert: HearthMasterMissing
        expr: max by (job) (hearth_problems{kind="master_missing"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A master does not answer the leader"
          description: "`hearth status` names it. Start it again, or take it out with `hearth masters remove`."

      - alert: HearthTwoMasters
        expr: max by (job) (hearth_problems{kind="two_masters"}) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "The loss of either of two masters would stop the cluster"
          description: "Add a third with `hearth master --join`, or remove one."

      - alert: HearthBadQueueFile
        expr: max by (job) (hearth_problems{kind="bad_queue_file"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A queue file cannot be used"
          description: "The queues stay as they were, and that master would not start again. `hearth status` gives the mistake."

      - alert: HearthWorkerDiskFull
        expr: max by (job) (hearth_problems{kind="worker_disk_full"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Workers with a full disk: {{ $value }}"
          description: "They take no work until there is room. `hearth status` names each one and its folder."

      # Set this to the longest wait that your users accept.
      - alert: HearthLongWait
        expr: max by (job) (hearth_oldest_wait_seconds) > 3600
        labels: { severity: warning }
        annotations:
          summary: "An application has waited {{ $value | humanizeDuration }} for an executor"
          description: "`hearth status` names it, and `hearth why` says what it waits for."
