# A client certificate. Secret modsieve-kafka-client: tls.crt and tls.key.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: modsieve
    behavior: merge
    literals:
      - MODSIEVE_SECURITY_PROTOCOL=SSL
      - MODSIEVE_SSL_CERT_FILE=/mnt/kafka-client/tls.crt
      - MODSIEVE_SSL_KEY_FILE=/mnt/kafka-client/tls.key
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
                  - {name: kafka-client, mountPath: /mnt/kafka-client, readOnly: true}
            volumes:
              - name: kafka-client
                secret: {secretName: modsieve-kafka-client, defaultMode: 0440}
  - target: {kind: ScaledObject, name: modsieve}
    patch: |
      - {op: add, path: /spec/triggers/0/metadata/tls, value: enable}
  - target: {kind: TriggerAuthentication, name: modsieve}
    patch: |
      - op: add
        path: /spec/secretTargetRef/-
        value: {parameter: cert, name: modsieve-kafka-client, key: tls.crt}
      - op: add
        path: /spec/secretTargetRef/-
        value: {parameter: key, name: modsieve-kafka-client, key: tls.key}
