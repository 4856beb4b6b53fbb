# Example Prometheus alerts. docs/operations.md lists the metrics.
groups:
  - name: holdfast
    rules:
      # While a node is not scraped, no other alert can fire for it. Put in the name of your scrape job.
      - alert: HoldfastDown
        expr: up{job="holdfast"} == 0
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} serves no metrics"
      - alert: HoldfastNotConverged
        expr: holdfast_converged == 0
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} does not match its config; holdfast status says why"
      - alert: HoldfastWarns
        expr: holdfast_warnings > 0
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} has a warning, such as of a damaged file or a full disk; holdfast status shows it"
      - alert: HoldfastOnFallback
        expr: holdfast_fallback == 1
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} has gone back to its earlier ports, as the new ones cut it off"
      - alert: HoldfastOnBackup
        expr: holdfast_on_backup == 1
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} runs on a backup port, as its preferred uplink is dead; holdfast status says why"
      - alert: HoldfastControllerSilent
        expr: time() - holdfast_controller_last_contact_timestamp_seconds > 900
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} has not heard from its controller; holdfast doctor says why"
      - alert: HoldfastRestarting
        expr: increase(holdfast_restarts_total[30m]) > 3
        annotations:
          summary: "{{ $labels.service }} keeps restarting on {{ $labels.instance }}"
      - alert: HoldfastFightsAnotherProgram
        expr: increase(holdfast_repairs_total[15m]) > 5
        annotations:
          summary: "Another program keeps changing what {{ $labels.service }} owns on {{ $labels.instance }}"
      - alert: HoldfastPoolNearlyEmpty
        expr: holdfast_free_addresses < 5
        for: 15m
        annotations:
          summary: "Network {{ $labels.network }} on {{ $labels.instance }} has {{ $value }} addresses left"
      - alert: HoldfastDeviceMismatch
        expr: holdfast_device_mismatches > 0
        for: 5m
        annotations:
          summary: "A card of {{ $labels.instance }} lacks the drivers or VFs that it was given"
