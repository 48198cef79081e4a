apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: modsieve-server}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: modsieve, app.kubernetes.io/component: server}
