apiVersion: apps/v1
kind: Deployment
metadata: {name: modsieve-server}
spec:
  # No `replicas`: the HorizontalPodAutoscaler sets the count.
  selector:
    matchLabels: &server {app.kubernetes.io/name: modsieve, app.kubernetes.io/component: server}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: *server
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *server}
      containers:
        - name: modsieve
          args: [serve, --http-host=0.0.0.0, --http-port=$(MODSIEVE_HTTP_PORT)]
          env:
            - name: MODSIEVE_API_KEY
              valueFrom:
                secretKeyRef: {name: modsieve-api-key, key: key}
          lifecycle:
            preStop:  # keep serving until every node has removed this pod from the Service
              sleep: {seconds: 10}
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
