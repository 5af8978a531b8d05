# Add this file to `rule_files`. docs/alerts.md has the scrape job, and what each alert means.
groups:
  # What gpuledger cannot say about itself. Raise 7200 if `sync` runs less often than hourly.
  - name: gpuledger-watchdog
    interval: 1m
    rules:
      - alert: GpuledgerMetricsMissing
        expr: |
          group by (cluster) (last_over_time(gpuledger_data_stale[1d]))
            unless on (cluster) (
              gpuledger_data_stale and on (job, instance) time() - gpuledger_computed_timestamp_seconds < 7200
            )
          or absent_over_time(gpuledger_computed_timestamp_seconds[1d])
        for: 15m
        labels: &watchdog {source: gpuledger, severity: critical}
        annotations:
          summary: gpuledger gives no current metrics{{ with $labels.cluster }} for {{ . }}{{ end }}.
          app_url: &data_page >-
            {{ with query "last_over_time(gpuledger_info[7d])" }}{{ first . | label "app_url" }}/data?view=sources{{ end }}
          runbook_url: >-
            {{ with query "last_over_time(gpuledger_info[7d])" }}{{ first . | label "app_url" }}/runbook#gpuledgermetricsmissing{{ end }}

      - alert: GpuledgerSyncStopped
        expr: |
          gpuledger_computed_timestamp_seconds
            - on (job, instance) max by (job, instance) (gpuledger_source_read_timestamp_seconds) > 7200
        for: 15m
        labels: *watchdog
        annotations:
          summary: gpuledger has tried no source for {{ $value | humanizeDuration }}.
          app_url: *data_page
          runbook_url: >-
            {{ with query "last_over_time(gpuledger_info[7d])" }}{{ first . | label "app_url" }}/runbook#gpuledgersyncstopped{{ end }}

  # The alerts of `gpuledger alerts`, by its own thresholds. Silent where [[alertmanager]] already sends them.
  - name: gpuledger-alerts
    interval: 1m
    rules:
      # An alert is not over because its cluster went stale or a scrape failed, so it is carried on meanwhile.
      - record: gpuledger:alert:unsent
        expr: |
          max without (job, instance, sent) (gpuledger_alert{sent="false"})
          or (
            gpuledger:alert:unsent
              and on (cluster) last_over_time(gpuledger_data_stale[1d])
              unless on (cluster) gpuledger_data_stale == 0
              unless (
                gpuledger:alert:unsent{alert=~"GpuledgerSourceStale|GpuledgerDataStale"}
                  and on (cluster) gpuledger_data_stale
              )
          )

      - alert: GpuledgerBudgetBurn
        expr: gpuledger:alert:unsent{alert="GpuledgerBudgetBurn"}
        # An empty value drops the label.
        labels: &relayed {source: gpuledger, alert: "", app_url: "", runbook_url: ""}
        annotations:
          summary: The {{ $labels.subject }} budget of {{ $labels.cluster }} is burning fast.
          <<: &links {app_url: "{{ $labels.app_url }}", runbook_url: "{{ $labels.runbook_url }}"}

      - alert: GpuledgerUnknownJobFailures
        expr: gpuledger:alert:unsent{alert="GpuledgerUnknownJobFailures"}
        labels: *relayed
        annotations: {<<: *links, summary: "Jobs fail in {{ $labels.cluster }} for no known cause."}

      - alert: GpuledgerDrainOverdue
        expr: gpuledger:alert:unsent{alert="GpuledgerDrainOverdue"}
        labels: *relayed
        annotations: {<<: *links, summary: "{{ $labels.host }} is slow to drain."}

      - alert: GpuledgerHostFlagged
        expr: gpuledger:alert:unsent{alert="GpuledgerHostFlagged"}
        labels: *relayed
        annotations: {<<: *links, summary: "{{ $labels.host }} has an open {{ $labels.subject }} flag."}

      - alert: GpuledgerHostUnfit
        expr: gpuledger:alert:unsent{alert="GpuledgerHostUnfit"}
        labels: *relayed
        annotations: {<<: *links, summary: "{{ $labels.host }} is still unfit."}

      - alert: GpuledgerHostNotReleased
        expr: gpuledger:alert:unsent{alert="GpuledgerHostNotReleased"}
        labels: *relayed
        annotations: {<<: *links, summary: "{{ $labels.host }} is no longer listed, and is still drained."}

      - alert: GpuledgerBreakerTripped
        expr: gpuledger:alert:unsent{alert="GpuledgerBreakerTripped"}
        labels: *relayed
        annotations: {<<: *links, summary: "Implausibly many hosts of {{ $labels.cluster }} are unfit."}

      - alert: GpuledgerRebootLoop
        expr: gpuledger:alert:unsent{alert="GpuledgerRebootLoop"}
        labels: *relayed
        annotations: {<<: *links, summary: "{{ $labels.host }} is in a reboot loop."}

      - alert: GpuledgerExclusionCapReached
        expr: gpuledger:alert:unsent{alert="GpuledgerExclusionCapReached"}
        labels: *relayed
        annotations: {<<: *links, summary: "The exclusion list of {{ $labels.cluster }} is full."}

      - alert: GpuledgerSourceStale
        expr: gpuledger:alert:unsent{alert="GpuledgerSourceStale"}
        labels: *relayed
        annotations: {<<: *links, summary: "Data is missing: {{ $labels.subject }}."}

      - alert: GpuledgerDataStale
        expr: gpuledger:alert:unsent{alert="GpuledgerDataStale"}
        labels: *relayed
        annotations: {<<: *links, summary: "The data of {{ $labels.cluster }} is getting too old to act on."}
