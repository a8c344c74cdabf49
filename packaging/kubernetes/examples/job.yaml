# Eight runs, four at a time, each on a quarter of a GPU.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
spec:
  completions: 8
  parallelism: 4
  completionMode: Indexed
  template:
    metadata:
      annotations:
        tfgpu.fraction: "0.25"
    spec:
      schedulerName: tfgpu
      runtimeClassName: tfgpu
      restartPolicy: Never
      containers:
        - name: train
          image: docker.io/tensorflow/tensorflow:latest-gpu
          command: [python, -c, "import tensorflow as tf; print(tf.ones(1).device)"]
