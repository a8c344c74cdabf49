# Rejects a pod that would not get the GPU that it asks for, and keeps a bound pod's request as it is.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tfgpu}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  matchConditions:
    # Any other update passes, so that a pod that is older than this policy can still be changed and deleted.
    - name: is-new-or-changes-its-request
      expression: |-
        oldObject == null ||
        !object.metadata.?annotations.orValue({}).all(key, !key.lowerAscii().startsWith('tfgpu.') ||
          object.metadata.annotations[?key] == oldObject.metadata.?annotations[?key]) ||
        !oldObject.metadata.?annotations.orValue({}).all(key, !key.lowerAscii().startsWith('tfgpu.') ||
          key in object.metadata.?annotations.orValue({}))
  variables:
    - name: byAnnotation
      expression: object.metadata.?annotations.orValue({}).exists(key, key.lowerAscii().startsWith('tfgpu.'))
    - name: byResource
      expression: |-
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
          container.?resources.?limits[?'tfgpu/percent'].orValue('0') != '0')
  validations:
    - expression: oldObject == null || !has(oldObject.spec.nodeName)
      message: "tfgpu: a pod's tfgpu annotations cannot change once it has a node: create a new pod"
    - expression: |-
        !(variables.byAnnotation || variables.byResource) ||
        (has(object.spec.nodeName) ? has(object.spec.runtimeClassName) : object.spec.schedulerName != 'default-scheduler')
      message: "tfgpu: this pod asks for a GPU: add the lines 'schedulerName: tfgpu' and 'runtimeClassName: tfgpu' to its spec"
    - expression: |-
        !variables.byResource || (object.spec.schedulerName == 'tfgpu' && !has(object.spec.nodeName))
      message: "tfgpu: only its own scheduler understands tfgpu/percent: set 'schedulerName: tfgpu', and use a nodeSelector in place of nodeName"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tfgpu}
spec:
  policyName: tfgpu
  validationActions: [Deny]
---
# A quota counts only the resource, so in a namespace that has one, annotations alone are not enough.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tfgpu-quota}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: ResourceQuota}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: gains-an-annotation
      expression: |-
        object.metadata.?annotations.orValue({}).exists(key, key.lowerAscii().startsWith('tfgpu.') &&
          (oldObject == null || object.metadata.annotations[?key] != oldObject.metadata.?annotations[?key]))
  validations:
    - expression: |-
        !params.?spec.?hard[?'requests.tfgpu/percent'].hasValue() ||
        (object.spec.containers + object.spec.?initContainers.orValue([])).exists(container,
          container.?resources.?limits[?'tfgpu/percent'].orValue('0') != '0')
      message: "tfgpu: this namespace has a GPU quota: ask with the container's resources, such as 'limits: {tfgpu/percent: 25}' for a quarter"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tfgpu-quota}
spec:
  policyName: tfgpu-quota
  validationActions: [Deny]
  # These are the quotas of the pod's own namespace.
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
