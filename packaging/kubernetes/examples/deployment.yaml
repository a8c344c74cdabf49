apiVersion: apps/v1
kind: Deployment
metadata:
  name: notebook
spec:
  replicas: 2
  # An old pod ends before its successor starts, so an update needs no spare share.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: notebook}
  template:
    metadata:
      labels: {app: notebook}
      annotations:
        tfgpu.memory: 8GiB
        # So that a sidecar, injected or not, takes no share.
        tfgpu.containers: jupyter
    spec:
      schedulerName: tfgpu
      runtimeClassName: tfgpu
      containers:
        - name: jupyter
          image: docker.io/tensorflow/tensorflow:latest-gpu-jupyter
