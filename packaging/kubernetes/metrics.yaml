# Where Prometheus finds the scheduler's metrics and the extender's.
apiVersion: v1
kind: Service
metadata:
  name: tfgpu-scheduler
  namespace: tfgpu
  labels: {app.kubernetes.io/name: tfgpu-scheduler}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: tfgpu-scheduler}
  ports:
    - {name: scheduler, port: 10259, appProtocol: https}
    - {name: extender, port: 10281, appProtocol: http}
