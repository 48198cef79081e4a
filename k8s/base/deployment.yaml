apiVersion: apps/v1
kind: Deployment
metadata: {name: modsieve}
spec:
  # No `replicas`: `kubectl scale` or KEDA sets the count.
  selector:
    matchLabels: &worker {app.kubernetes.io/name: modsieve, app.kubernetes.io/component: worker}
  strategy:  # one pod at a time, because every join or leave rebalances the consumer group
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: *worker
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *worker}
      containers:
        - name: modsieve
          args: [run]
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
