# For "promtool test rules". Each alert is silent at the first time, and fires for only the faulty object at the second.
rule_files: [../../../../deploy/alerts.yaml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="n1",job="holdfast"}', values: 1x4 0x10}
    alert_rule_test:
      - {alertname: HoldfastDown, eval_time: 9m}
      - alertname: HoldfastDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: n1, job: holdfast}
            exp_annotations: {summary: "n1 serves no metrics"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_converged{instance="n1"}', values: 1x4 0x15}
    alert_rule_test:
      - {alertname: HoldfastNotConverged, eval_time: 14m}
      - alertname: HoldfastNotConverged
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: n1}
            exp_annotations: {summary: "n1 does not match its config; holdfast status says why"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_warnings{instance="n1"}', values: 0x4 2x15}
    alert_rule_test:
      - {alertname: HoldfastWarns, eval_time: 14m}
      - alertname: HoldfastWarns
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: n1}
            exp_annotations: {summary: "n1 has a warning, such as of a damaged file or a full disk; holdfast status shows it"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_fallback{instance="n1"}', values: 0x4 1x5}
    alert_rule_test:
      - {alertname: HoldfastOnFallback, eval_time: 6m}
      - alertname: HoldfastOnFallback
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: n1}
            exp_annotations: {summary: "n1 has gone back to its earlier ports, as the new ones cut it off"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_on_backup{instance="n1"}', values: 0x4 1x5}
    alert_rule_test:
      - {alertname: HoldfastOnBackup, eval_time: 6m}
      - alertname: HoldfastOnBackup
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: n1}
            exp_annotations: {summary: "n1 runs on a backup port, as its preferred uplink is dead; holdfast status says why"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_port_carrier{instance="n1",port="wan",name="wan"}', values: 1x4 0x5}
      - {series: 'holdfast_port_optional{instance="n1",port="wan",name="wan"}', values: 0x10}
      - {series: 'holdfast_port_carrier{instance="n1",port="spare",name="spare"}', values: 0x10}
      - {series: 'holdfast_port_optional{instance="n1",port="spare",name="spare"}', values: 1x10}
    alert_rule_test:
      - {alertname: HoldfastPortNoCarrier, eval_time: 6m}
      - alertname: HoldfastPortNoCarrier
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: n1, port: wan, name: wan}
            exp_annotations: {summary: "Port wan of n1 has no carrier"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_port_health{instance="n1",port="wan",name="wan",state="unhealthy"}', values: 0x4 1x10}
      - {series: 'holdfast_port_health{instance="n1",port="wan",name="wan",state="healthy"}', values: 1x4 0x10}
      - {series: 'holdfast_port_carrier{instance="n1",port="wan",name="wan"}', values: 1x15}
      - {series: 'holdfast_port_health{instance="n1",port="spare",name="spare",state="unhealthy"}', values: 1x15}
      - {series: 'holdfast_port_carrier{instance="n1",port="spare",name="spare"}', values: 0x15}
    alert_rule_test:
      - {alertname: HoldfastPortUnhealthy, eval_time: 9m}
      - alertname: HoldfastPortUnhealthy
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: n1, port: wan, name: wan, state: unhealthy}
            exp_annotations: {summary: "The gateway or the health test of port wan on n1 fails; holdfast status says which"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_port_health{instance="n1",port="wan",name="wan",state="degraded"}', values: 0x4 1x15}
      - {series: 'holdfast_port_health{instance="n1",port="lte",name="lte",state="healthy"}', values: 1x20}
    alert_rule_test:
      - {alertname: HoldfastPortDegraded, eval_time: 14m}
      - alertname: HoldfastPortDegraded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: n1, port: wan, name: wan, state: degraded}
            exp_annotations: {summary: "No resolver of port wan on n1 answers"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_port_health{instance="n1",port="wan",name="wan",state="unhealthy"}', values: 0 1 0 1 0 1 0 1}
      - {series: 'holdfast_port_health{instance="n1",port="lte",name="lte",state="unhealthy"}', values: 0 1 1 1 1 0 0 0}
    alert_rule_test:
      - {alertname: HoldfastPortFlapping, eval_time: 5m}
      - alertname: HoldfastPortFlapping
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: n1, port: wan, name: wan, state: unhealthy}
            exp_annotations: {summary: "Port wan of n1 keeps failing and recovering; holdfast events shows when"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_port_errors_total{instance="n1",port="wan",name="wan",direction="received"}', values: 0+50x20}
      - {series: 'holdfast_port_packets_total{instance="n1",port="wan",name="wan",direction="received"}', values: 0+1000x20}
      - {series: 'holdfast_port_errors_total{instance="n1",port="lte",name="lte",direction="received"}', values: 0+5x20}
      - {series: 'holdfast_port_packets_total{instance="n1",port="lte",name="lte",direction="received"}', values: 0+1000x20}
    alert_rule_test:
      - {alertname: HoldfastPortErrors, eval_time: 15m}
      - alertname: HoldfastPortErrors
        eval_time: 17m
        exp_alerts:
          - exp_labels: {instance: n1, port: wan, name: wan, direction: received}
            exp_annotations: {summary: "Over 1% of the packets received by port wan of n1 have errors"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_flow_log_losses_total{instance="n1",kind="drop"}', values: 0+10x20}
      - {series: 'holdfast_flow_log_losses_total{instance="n1",kind="connection"}', values: 0 900x20}
    alert_rule_test:
      - {alertname: HoldfastFlowLogLosing, eval_time: 15m}
      - alertname: HoldfastFlowLogLosing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {instance: n1, kind: drop}
            exp_annotations: {summary: "The flow log of n1 keeps losing drop records, as in a scan or a flood; holdfast flows names the app"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_counters_unreadable{instance="n1"}', values: 0x4 1x15}
    alert_rule_test:
      - {alertname: HoldfastCountersUnreadable, eval_time: 14m}
      - alertname: HoldfastCountersUnreadable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: n1}
            exp_annotations: {summary: "n1 cannot read its traffic counters; holdfast top says why"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_controller_last_contact_timestamp_seconds{instance="n1"}', values: 0+60x4 240x30}
    alert_rule_test:
      - {alertname: HoldfastControllerSilent, eval_time: 24m}
      - alertname: HoldfastControllerSilent
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: n1}
            exp_annotations: {summary: "n1 has not heard from its controller; holdfast doctor says why"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_restarts_total{instance="n1",service="nim"}', values: 0x30 1 2 3 4 5}
      - {series: 'holdfast_restarts_total{instance="n1",service="zedrouter"}', values: 9x35}
    alert_rule_test:
      - {alertname: HoldfastRestarting, eval_time: 32m}
      - alertname: HoldfastRestarting
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: n1, service: nim}
            exp_annotations: {summary: "nim keeps restarting on n1"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_repairs_total{instance="n1",service="nim"}', values: 0x15 2 4 6 8}
      - {series: 'holdfast_repairs_total{instance="n1",service="zedrouter"}', values: 9x20}
    alert_rule_test:
      - {alertname: HoldfastFightsAnotherProgram, eval_time: 17m}
      - alertname: HoldfastFightsAnotherProgram
        eval_time: 19m
        exp_alerts:
          - exp_labels: {instance: n1, service: nim}
            exp_annotations: {summary: "Another program keeps changing what nim owns on n1"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_free_addresses{instance="n1",network="lan"}', values: 5x4 4x20}
    alert_rule_test:
      - {alertname: HoldfastPoolNearlyEmpty, eval_time: 19m}
      - alertname: HoldfastPoolNearlyEmpty
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: n1, network: lan}
            exp_annotations: {summary: "Network lan on n1 has 4 addresses left"}
  - interval: 1m
    input_series:
      - {series: 'holdfast_device_mismatches{instance="n1"}', values: 0x4 1x10}
    alert_rule_test:
      - {alertname: HoldfastDeviceMismatch, eval_time: 9m}
      - alertname: HoldfastDeviceMismatch
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: n1}
            exp_annotations: {summary: "A card of n1 lacks the drivers or VFs that it was given"}
