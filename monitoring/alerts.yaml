# Alerts on the metrics of `kubebale status --prometheus`. docs/guides/monitoring.md says how to collect them.
groups:
  - name: kubebale
    rules:
      - alert: KubebaleNodeUnwell
        expr: kubebale_healthy == 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} is not well. `kubebale status` there names the part."

      - alert: KubebaleInstallationFaulty
        expr: kubebale_faults > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "What is installed on {{ $labels.instance }} does not fit together. `kubebale status` there says why."

      - alert: KubebaleChangeUnfinished
        expr: kubebale_change_unfinished == 1
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "A change of {{ $labels.instance }} has not ended. Run `kubebale deploy` again."

      - alert: KubebaleFilesDrifted
        expr: kubebale_drifted_files + kubebale_stray_files > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "The files of {{ $labels.instance }} differ from its build. `kubebale status` there lists them."

      - alert: KubebaleCertificateExpiring
        expr: kubebale_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels:
          severity: warning
        annotations:
          summary: "A certificate of {{ $labels.instance }} ends within 30 days. Run `kubebale renew`, build and deploy."

      - alert: KubebaleCertificateExpiring
        expr: kubebale_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels:
          severity: critical
        annotations:
          summary: "A certificate of {{ $labels.instance }} ends within 7 days. Run `kubebale renew`, build and deploy."

      # A new node has its first backup well within the hour.
      - alert: KubebaleBackupOverdue
        expr: time() - kubebale_etcd_backup_last_success_timestamp_seconds > 2 * kubebale_etcd_backup_interval_seconds + 900
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has no recent backup of etcd. `journalctl -u kubebale-etcd-backup` there says why."

      - alert: KubebaleEtcdNearlyFull
        expr: kubebale_etcd_database_size_bytes / kubebale_etcd_quota_bytes >= 0.8
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "etcd on {{ $labels.instance }} has used 80% of its quota. Run `kubebale defrag`."

      - alert: KubebaleEtcdNearlyFull
        expr: kubebale_etcd_database_size_bytes / kubebale_etcd_quota_bytes >= 0.95
        labels:
          severity: critical
        annotations:
          summary: "etcd on {{ $labels.instance }} is about to refuse writes. Run `kubebale defrag`."

      - alert: KubebaleStatusFailing
        expr: kubebale_status_success == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The status of {{ $labels.instance }} cannot be read. `kubebale status` there says why."

      # node_exporter goes on serving a file that nothing writes any more.
      - alert: KubebaleMetricsStale
        expr: time() - kubebale_status_timestamp_seconds > 20 * 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The metrics of {{ $labels.instance }} are over 20 minutes old. Look at the timer that writes them."

      # A node that was removed on purpose fires this for a day.
      - alert: KubebaleMetricsGone
        expr: max_over_time(kubebale_status_timestamp_seconds[1d]) unless kubebale_status_timestamp_seconds
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has stopped giving kubebale's metrics. Look at the host and its node_exporter."

      - alert: KubebaleMetricsAbsent
        expr: absent(kubebale_status_timestamp_seconds)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "No node gives kubebale's metrics, so no other alert of this group can fire."
