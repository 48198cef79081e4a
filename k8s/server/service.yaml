apiVersion: v1
kind: Service
metadata: {name: modsieve-server}
spec:
  selector: {app.kubernetes.io/name: modsieve, app.kubernetes.io/component: server}
  ports:
    - {name: http, port: 80, targetPort: http, appProtocol: http}
