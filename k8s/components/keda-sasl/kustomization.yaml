# Authenticates KEDA with the Secret of the `sasl` component. KEDA has its own mechanism names:
# plaintext, scram_sha256 and scram_sha512.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: ScaledObject, name: modsieve}
    patch: |
      - {op: add, path: /spec/triggers/0/metadata/tls, value: enable}
      - {op: add, path: /spec/triggers/0/metadata/sasl, value: scram_sha512}
  - target: {kind: TriggerAuthentication, name: modsieve}
    patch: |
      - op: add
        path: /spec/secretTargetRef/-
        value: {parameter: username, name: modsieve-sasl, key: username}
      - op: add
        path: /spec/secretTargetRef/-
        value: {parameter: password, name: modsieve-sasl, key: password}
