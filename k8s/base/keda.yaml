# The local-config annotation excludes these objects from the output until the `keda` component
# removes it. They are defined here so that other components can patch them in any order.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: modsieve
  annotations: {config.kubernetes.io/local-config: "true"}
spec:
  scaleTargetRef: {name: modsieve}
  minReplicaCount: 1
  maxReplicaCount: 12  # more pods than partitions add no throughput
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:  # every change rebalances the consumer group
        scaleUp:
          stabilizationWindowSeconds: 60  # ignore the lag that a rebalance itself causes
        scaleDown:
          stabilizationWindowSeconds: 600
          policies:
            - {type: Pods, value: 1, periodSeconds: 300}
  # The replica count is the maximum over the triggers. Lag adds pods for a backlog, but is near
  # zero whenever the pods keep up, so the second trigger retains the pods that the load requires.
  triggers:
    - type: kafka
      authenticationRef: {name: modsieve}
      metadata:  # with no `topic`, lag is summed over all of the group's topics
        bootstrapServersFromEnv: MODSIEVE_BOOTSTRAP_SERVERS
        consumerGroupFromEnv: MODSIEVE_GROUP_ID
        offsetResetPolicy: earliest
        lagThreshold: "5000"  # per pod: several seconds of its throughput
    - type: cpu
      metricType: Utilization
      metadata: {value: "70"}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: modsieve
  annotations: {config.kubernetes.io/local-config: "true"}
spec:
  secretTargetRef: []
