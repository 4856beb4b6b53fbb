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
      # An optional port may be unplugged.
      - alert: HoldfastPortNoCarrier
        expr: holdfast_port_carrier == 0 unless holdfast_port_optional == 1
        for: 2m
        annotations:
          summary: "Port {{ $labels.name }} of {{ $labels.instance }} has no carrier"
      # This also fires for a dead backup port, which carries no traffic until the day that it is needed.
      - alert: HoldfastPortUnhealthy
        expr: holdfast_port_health{state="unhealthy"} == 1 and ignoring (state) holdfast_port_carrier == 1
        for: 5m
        annotations:
          summary: "The gateway or the health test of port {{ $labels.name }} on {{ $labels.instance }} fails; holdfast status says which"
      - alert: HoldfastPortDegraded
        expr: holdfast_port_health{state="degraded"} == 1
        for: 10m
        annotations:
          summary: "No resolver of port {{ $labels.name }} on {{ $labels.instance }} answers"
      - alert: HoldfastPortFlapping
        expr: changes(holdfast_port_health{state="unhealthy"}[30m]) > 5
        annotations:
          summary: "Port {{ $labels.name }} of {{ $labels.instance }} keeps failing and recovering; holdfast events shows when"
      - alert: HoldfastPortErrors
        expr: rate(holdfast_port_errors_total[5m]) > 0.01 * rate(holdfast_port_packets_total[5m])
        for: 15m
        annotations:
          summary: "Over 1% of the packets {{ $labels.direction }} by port {{ $labels.name }} of {{ $labels.instance }} have errors"
      - alert: HoldfastFlowLogLosing
        expr: rate(holdfast_flow_log_losses_total[5m]) > 0
        for: 15m
        annotations:
          summary: "The flow log of {{ $labels.instance }} keeps losing {{ $labels.kind }} records, as in a scan or a flood; holdfast flows names the app"
      - alert: HoldfastCountersUnreadable
        expr: holdfast_counters_unreadable == 1
        for: 10m
        annotations:
          summary: "{{ $labels.instance }} cannot read its traffic counters; holdfast top says why"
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
