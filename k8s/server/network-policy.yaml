apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: modsieve-server}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: modsieve, app.kubernetes.io/component: server}
  policyTypes: [Ingress, Egress]  # no egress rule: the server opens no connections
  ingress:  # from any namespace; restrict it to your clients and Prometheus
    - from:
        - namespaceSelector: {}
      ports:
        - {port: http}
