groups:
  - name: physaddr
    rules:
      - alert: FalseSharing
        expr: |
          sum without (verdict) (rate(physaddr_verdict_seconds_total{verdict=~"false-sharing|mixed"}[5m]))
            / rate(physaddr_sampled_seconds_total[5m]) > 0.1
          and rate(physaddr_sampled_seconds_total[5m]) > 0.5
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.workload }} spends {{ $value | humanizePercentage }} of its time on falsely shared lines"
          description: Run `physaddr top --container {{ $labels.container_id }}` on {{ $labels.instance }} to name the fields.
