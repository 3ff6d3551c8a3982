# `promtool test rules alerts.test.yaml`. Time starts at 0, and each series has a sample a minute.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: all is well
    interval: 1m
    input_series:
      - {series: 'kubebale_status_timestamp_seconds{instance="a"}', values: "0+60x240"}
      - {series: 'kubebale_status_success{instance="a"}', values: "1x240"}
      - {series: 'kubebale_healthy{instance="a"}', values: "1x240"}
      - {series: 'kubebale_faults{instance="a"}', values: "0x240"}
      - {series: 'kubebale_change_unfinished{instance="a"}', values: "0x240"}
      - {series: 'kubebale_drifted_files{instance="a"}', values: "0x240"}
      - {series: 'kubebale_stray_files{instance="a"}', values: "0x240"}
      - {series: 'kubebale_certificate_expiry_timestamp_seconds{instance="a"}', values: "31536000x240"}
      - {series: 'kubebale_etcd_backup_interval_seconds{instance="a"}', values: "43200x240"}
      - {series: 'kubebale_etcd_backup_last_success_timestamp_seconds{instance="a"}', values: "0x240"}
      - {series: 'kubebale_etcd_database_size_bytes{instance="a"}', values: "790x240"}
      - {series: 'kubebale_etcd_quota_bytes{instance="a"}', values: "1000x240"}
    promql_expr_test:
      - expr: &firing count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 4h
        exp_samples: []

  - name: a node is unwell briefly, and then for long
    interval: 1m
    input_series:
      - {series: 'kubebale_status_timestamp_seconds{instance="a"}', values: "0+60x240"}
      - {series: 'kubebale_healthy{instance="a"}', values: "0x10 1x10 0x60"}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples: []
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="KubebaleNodeUnwell", severity="critical"}', value: 1}

  - name: a fault lasts
    interval: 1m
    input_series:
      - {series: 'kubebale_status_timestamp_seconds{instance="a"}', values: "0+60x240"}
      - {series: 'kubebale_faults{instance="a"}', values: "1x90"}
    promql_expr_test:
      - expr: *firing
        eval_time: 50m
        exp_samples: []
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="KubebaleInstallationFaulty", severity="warning"}', value: 1}

  - name: a change does not end
    interval: 1m
    input_series:
      - {series: 'kubebale_status_timestamp_seconds{instance="a"}', values: "0+60x240"}
      - {series: 'kubebale_change_unfinished{instance="a"}', values: "1x150"}
    promql_expr_test:
      - expr: *firing
        eval_time: 110m
        exp_samples: []
      - expr: *firing
        eval_time: 130m
        exp_samples:
          - {labels: '{alertname="KubebaleChangeUnfinished", severity="warning"}', value: 1}

  - name: a file drifts, and later one strays
    interval: 1m
    input_series:
      - {series: 'kubebale_status_timestamp_seconds{instance="a"}', values: "0+60x240"}
      - {series: 'kubebale_drifted_files{instance="a"}', values: "1x80 0x80"}
      - {series: 'kubebale_stray_files{instance="a"}', values: "0x80 1x80"}
    promql_expr_test:
      - expr: *firing
        eval_time: 50m
        exp_samples: []
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="KubebaleFilesDrifted", severity="warning"}', value: 1}
      - expr: *firing
        eval_time: 150m
        exp_samples:
          - {labels: '{alertname="KubebaleFilesDrifted", severity="warning"}', value: 1}

  - name: a certificate nears its end
    interval: 1m
    input_series:
      - {series: 'kubebale_status_timestamp_seconds{instance="a"}', values: "0+60x240"}
      - {series: 'kubebale_certificate_expiry_timestamp_seconds{instance="a"}', values: "2592600x20 604800x20"}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KubebaleCertificateExpiring", severity="warning"}', value: 1}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KubebaleCertificateExpiring", severity="warning"}', value: 1}
          - {labels: '{alertname="KubebaleCertificateExpiring", severity="critical"}', value: 1}

  - name: backups stop, and one comes again
    interval: 1m
    input_series:
      - {series: 'kubebale_status_timestamp_seconds{instance="a"}', values: "0+60x240"}
      - {series: 'kubebale_etcd_backup_interval_seconds{instance="a"}', values: "3600x240"}
      - {series: 'kubebale_etcd_backup_last_success_timestamp_seconds{instance="a"}', values: "0x210 12600x30"}
    promql_expr_test:
      - expr: *firing
        eval_time: 190m
        exp_samples: []
      - expr: *firing
        eval_time: 200m
        exp_samples:
          - {labels: '{alertname="KubebaleBackupOverdue", severity="warning"}', value: 1}
      - expr: *firing
        eval_time: 220m
        exp_samples: []

  - name: etcd fills up
    interval: 1m
    input_series:
      - {series: 'kubebale_status_timestamp_seconds{instance="a"}', values: "0+60x240"}
      - {series: 'kubebale_etcd_database_size_bytes{instance="a"}', values: "800x20 950x20"}
      - {series: 'kubebale_etcd_quota_bytes{instance="a"}', values: "1000x40"}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: []
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KubebaleEtcdNearlyFull", severity="warning"}', value: 1}
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KubebaleEtcdNearlyFull", severity="warning"}', value: 1}
          - {labels: '{alertname="KubebaleEtcdNearlyFull", severity="critical"}', value: 1}

  - name: the status cannot be read
    interval: 1m
    input_series:
      - {series: 'kubebale_status_timestamp_seconds{instance="a"}', values: "0+60x240"}
      - {series: 'kubebale_status_success{instance="a"}', values: "0x30"}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KubebaleStatusFailing", severity="warning"}', value: 1}

  - name: nothing writes the file any more
    interval: 1m
    input_series:
      - {series: 'kubebale_status_timestamp_seconds{instance="a"}', values: "0x40"}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KubebaleMetricsStale", severity="warning"}', value: 1}

  - name: one node of two falls silent
    interval: 1m
    input_series:
      - {series: 'kubebale_status_timestamp_seconds{instance="a"}', values: "0+60x240"}
      - {series: 'kubebale_status_timestamp_seconds{instance="b"}', values: "0+60x10 stale"}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: []
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KubebaleMetricsGone", severity="warning"}', value: 1}

  - name: no node has ever given metrics
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: []
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KubebaleMetricsAbsent", severity="warning"}', value: 1}
