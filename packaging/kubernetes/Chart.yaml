# This directory is both a Helm chart and a kustomization. A test checks that they make the same objects.
apiVersion: v2
name: tfgpu
description: Share NVIDIA GPUs among pods with one annotation
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
