# Replaces the CPU trigger with one on posts per second. Use it where the GPU is the bottleneck,
# because CPU utilization then understates the load. It requires `keda` and `monitoring`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ScaledObject, name: modsieve}
    patch: |
      - op: replace
        path: /spec/triggers/1
        value:
          type: prometheus
          metadata:
            serverAddress: http://prometheus-operated.monitoring.svc.cluster.local:9090
            # Add a `namespace` matcher if this Prometheus scrapes several installations.
            query: sum(rate(modsieve_records_total{job="modsieve"}[5m]))
            threshold: "5000"  # a placeholder: set it to 70% of one pod's measured posts per second
            ignoreNullValues: "false"  # a missing metric must not scale the pods down
