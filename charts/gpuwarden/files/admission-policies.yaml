# Written by `make generate`. Do not edit.
queueMarks:
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: gpuwarden-queue-marks
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups:
        - ''
        - batch
        - jobset.x-k8s.io
        - kubeflow.org
        - trainer.kubeflow.org
        - ray.io
        - sparkoperator.k8s.io
        apiVersions:
        - '*'
        resources:
        - pods
        - jobs
        - jobsets
        - pytorchjobs
        - mpijobs
        - tfjobs
        - xgboostjobs
        - paddlejobs
        - jaxjobs
        - trainjobs
        - rayclusters
        - rayjobs
        - sparkapplications
        operations:
        - UPDATE
    matchConditions:
    - name: applies
      expression: '["gpuwarden.dev/grant","gpuwarden.dev/released-with"].exists(key, object.metadata.?annotations[?key].orValue('''')
        != '''' && object.metadata.?annotations[?key].orValue('''') != oldObject.metadata.?annotations[?key].orValue(''''))'
    validations:
    - expression: authorizer.group('gpuwarden.dev').resource('fairshares').check('release').allowed()
      message: only gpuwarden may set the annotations gpuwarden.dev/grant and gpuwarden.dev/released-with
      reason: Forbidden
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: gpuwarden-queue-marks
  spec:
    policyName: gpuwarden-queue-marks
    validationActions:
    - Deny
exemptLabels:
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: gpuwarden-exempt-labels
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups:
        - ''
        apiVersions:
        - v1
        resources:
        - namespaces
        - namespaces/status
        - namespaces/finalize
        operations:
        - CREATE
        - UPDATE
    matchConditions:
    - name: applies
      expression: '["LABELS"].map(l, l.split(''='')).exists(l, (object.metadata.?labels[?l[0]].hasValue() && (size(l) == 1
        || object.metadata.?labels[?l[0]].value() == l[1])) && (oldObject == null || !(oldObject.metadata.?labels[?l[0]].hasValue()
        && (size(l) == 1 || oldObject.metadata.?labels[?l[0]].value() == l[1]))))'
    validations:
    - expression: authorizer.group('').resource('namespaces').namespace('NAMESPACE').name('NAMESPACE').check('patch').allowed()
        || authorizer.group('').resource('namespaces').namespace('NAMESPACE').name('NAMESPACE').check('update').allowed()
      message: only those who may edit namespace NAMESPACE may set a label that exempts from GPU policies
      reason: Forbidden
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: gpuwarden-exempt-labels
  spec:
    policyName: gpuwarden-exempt-labels
    validationActions:
    - Deny
reservedNames:
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata:
    name: gpuwarden-bypass-names
  spec:
    failurePolicy: Fail
    matchConstraints:
      resourceRules:
      - apiGroups:
        - resource.k8s.io
        apiVersions:
        - v1
        resources:
        - resourceclaims
        - resourceclaimtemplates
        operations:
        - CREATE
    matchConditions:
    - name: applies
      expression: object.metadata.name.startsWith('gpuwarden-bypass-')
    validations:
    - expression: 'dyn(object.spec).?spec.orValue(object.spec).?devices.?requests.orValue([]).all(r, (has(r.exactly) ? [r.exactly]
        : r.?firstAvailable.orValue([{}])).all(s, s.?deviceClassName.orValue('''') in ["CLASSES"]))'
      message: a name that starts with gpuwarden-bypass- is only for the classes ["CLASSES"]; choose another name
      reason: Forbidden
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata:
    name: gpuwarden-bypass-names
  spec:
    policyName: gpuwarden-bypass-names
    validationActions:
    - Deny
