apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: modsieve-server}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: modsieve-server}
  minReplicas: 2  # the Service stays available during a node drain
  maxReplicas: 8
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
