apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: modsieve}
spec:
  jobLabel: app.kubernetes.io/name
  podTargetLabels: [app.kubernetes.io/component]
  selector:
    matchLabels: {app.kubernetes.io/name: modsieve}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [worker, server]}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: 15s}
