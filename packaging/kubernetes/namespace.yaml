apiVersion: v1
kind: Namespace
metadata:
  name: tfgpu
  labels:
    # The agent reads its node's driver, ledger and processes.
    pod-security.kubernetes.io/enforce: privileged
