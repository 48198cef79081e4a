# TLS with a private certificate authority. Secret modsieve-kafka-ca: ca.crt.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: modsieve
    behavior: merge
    literals:
      - MODSIEVE_SECURITY_PROTOCOL=SSL
      - MODSIEVE_SSL_CA_FILE=/mnt/kafka-ca/ca.crt
patches:
  - target: {kind: Deployment|Job, labelSelector: app.kubernetes.io/name=modsieve}
    patch: |
      kind: Deployment
      apiVersion: apps/v1
      metadata: {name: any}
      spec:
        template:
          spec:
            containers:
              - name: modsieve
                volumeMounts:
                  - {name: kafka-ca, mountPath: /mnt/kafka-ca, readOnly: true}
            volumes:
              - name: kafka-ca
                secret: {secretName: modsieve-kafka-ca, defaultMode: 0440}
  - target: {kind: ScaledObject, name: modsieve}
    patch: |
      - {op: add, path: /spec/triggers/0/metadata/tls, value: enable}
  - target: {kind: TriggerAuthentication, name: modsieve}
    patch: |
      - op: add
        path: /spec/secretTargetRef/-
        value: {parameter: ca, name: modsieve-kafka-ca, key: ca.crt}
