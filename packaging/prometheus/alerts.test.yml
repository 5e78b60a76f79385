# promtool test rules packaging/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a sound cluster, an election and a short wait raise nothing
    interval: 1m
    input_series:
      - { series: 'up{job="hearth",instance="a"}', values: 1x70 }
      - { series: 'hearth_problems{job="hearth",instance="a",kind="no_leader"}', values: 0x9 1 0x60 }
      - { series: 'hearth_problems{job="hearth",instance="a",kind="store_unwritable"}', values: 0x70 }
      - { series: 'hearth_problems{job="hearth",instance="a",kind="master_missing"}', values: 0x9 1x3 0x57 }
      - { series: 'hearth_problems{job="hearth",instance="a",kind="two_masters"}', values: 1x30 0x39 }
      - { series: 'hearth_problems{job="hearth",instance="a",kind="bad_queue_file"}', values: 1x3 0x66 }
      - { series: 'hearth_problems{job="hearth",instance="a",kind="worker_disk_full"}', values: 1x3 0x66 }
      - { series: 'hearth_oldest_wait_seconds{job="hearth",instance="a"}', values: 0+60x60 0x9 }
    promql_expr_test:
      - { eval_time: 70m, expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', exp_samples: [] }

  - name: only the loss of all masters is an outage
    interval: 1m
    input_series:
      - { series: 'up{job="hearth",instance="a"}', values: 0x10 }
      - { series: 'up{job="hearth",instance="b"}', values: 1x4 0x5 }
    alert_rule_test:
      - { eval_time: 6m, alertname: HearthDown }
      - eval_time: 7m
        alertname: HearthDown
        exp_alerts:
          - exp_labels: { job: hearth, severity: critical }
            exp_annotations:
              summary: No master answers Prometheus
              description: All masters are down or cut off, or they refuse the token. Look at their logs.

  - name: there is a leader while any master knows one
    interval: 1m
    input_series:
      - { series: 'hearth_problems{job="hearth",instance="a",kind="no_leader"}', values: 1x10 }
      - { series: 'hearth_problems{job="hearth",instance="b",kind="no_leader"}', values: 0x4 1x5 }
    promql_expr_test:
      - { eval_time: 5m, expr: 'ALERTS{alertstate="firing"}', exp_samples: [] }
      - eval_time: 6m
        expr: sum by (alertname, severity) (ALERTS{alertstate="firing"})
        exp_samples: [{ labels: '{alertname="HearthNoLeader",severity="critical"}', value: 1 }]

  - name: each problem that lasts raises its own alert, through a change of leader, until it is mended
    interval: 1m
    input_series:
      - { series: 'hearth_problems{job="store",instance="a",kind="store_unwritable"}', values: 1x65 0x5 }
      - { series: 'hearth_problems{job="missing",instance="a",kind="master_missing"}', values: 1x65 0x5 }
      - { series: 'hearth_problems{job="two",instance="a",kind="two_masters"}', values: 1x65 0x5 }
      - { series: 'hearth_problems{job="queues",instance="a",kind="bad_queue_file"}', values: 1x59 stale }
      - { series: 'hearth_problems{job="queues",instance="b",kind="bad_queue_file"}', values: _x60 1x5 0x5 }
      - { series: 'hearth_problems{job="disks",instance="a",kind="worker_disk_full"}', values: 3x65 0x5 }
    promql_expr_test:
      - eval_time: 61m
        expr: sum by (alertname, job, severity) (ALERTS{alertstate="firing"})
        exp_samples:
          - { labels: '{alertname="HearthStoreUnwritable",job="store",severity="critical"}', value: 1 }
          - { labels: '{alertname="HearthMasterMissing",job="missing",severity="warning"}', value: 1 }
          - { labels: '{alertname="HearthTwoMasters",job="two",severity="warning"}', value: 1 }
          - { labels: '{alertname="HearthBadQueueFile",job="queues",severity="warning"}', value: 1 }
          - { labels: '{alertname="HearthWorkerDiskFull",job="disks",severity="warning"}', value: 1 }
      - { eval_time: 67m, expr: ALERTS, exp_samples: [] }
    alert_rule_test:
      - eval_time: 5m
        alertname: HearthWorkerDiskFull
        exp_alerts:
          - exp_labels: { job: disks, severity: warning }
            exp_annotations:
              summary: "Workers with a full disk: 3"
              description: They take no work until there is room. `hearth status` names each one and its folder.

  - name: a wait of more than an hour
    interval: 1m
    input_series:
      - { series: 'hearth_oldest_wait_seconds{job="hearth",instance="a"}', values: 0+60x70 }
    alert_rule_test:
      - { eval_time: 60m, alertname: HearthLongWait }
      - eval_time: 61m
        alertname: HearthLongWait
        exp_alerts:
          - exp_labels: { job: hearth, severity: warning }
            exp_annotations:
              summary: An application has waited 1h 1m 0s for an executor
              description: "`hearth status` names it, and `hearth why` says what it waits for."
