apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: modsieve}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: modsieve}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [worker, replay]}
  policyTypes: [Ingress, Egress]
  ingress:  # metrics, from any namespace; they contain no post text
    - from:
        - namespaceSelector: {}
      ports:
        - {port: http}
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - ports:  # the ports that brokers usually advertise; add yours if it is not in the range
        - {port: 9092, endPort: 9098}
    - ports:  # OAuth token endpoints, cloud IAM and schema registries; remove it if you use none
        - {port: 443}
