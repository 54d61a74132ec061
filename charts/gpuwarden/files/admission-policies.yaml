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
        - leaderworkerset.x-k8s.io
        - ray.io
        - sparkoperator.k8s.io
        - batch.volcano.sh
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
        - leaderworkersets
        - rayclusters
        - rayjobs
        - rayservices
        - sparkapplications
        operations:
        - CREATE
        - UPDATE
    matchConditions:
    - name: applies
      expression: '["gpuwarden.dev/bumped","gpuwarden.dev/expected-runtime","gpuwarden.dev/grant","gpuwarden.dev/paused","gpuwarden.dev/priority","gpuwarden.dev/released-with"].exists(key,
        object.metadata.?annotations[?key].hasValue()) && !((!((oldObject != null && object.metadata.?annotations[?''gpuwarden.dev/grant''].orValue('''')
        != '''' && object.metadata.?annotations[?''gpuwarden.dev/grant''].orValue('''') != oldObject.metadata.?annotations[?''gpuwarden.dev/grant''].orValue(''''))
        || (oldObject != null && object.metadata.?annotations[?''gpuwarden.dev/released-with''].orValue('''') != '''' && object.metadata.?annotations[?''gpuwarden.dev/released-with''].orValue('''')
        != oldObject.metadata.?annotations[?''gpuwarden.dev/released-with''].orValue(''''))) || authorizer.group(''gpuwarden.dev'').resource(''fairshares'').check(''release'').allowed())
        && (!((object.kind != ''Pod'' && object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false)
        && o.apiVersion.split(''/'')[0] + ''/'' + o.kind in ["batch.volcano.sh/Job","batch/Job","jobset.x-k8s.io/JobSet","kubeflow.org/JAXJob","kubeflow.org/MPIJob","kubeflow.org/PaddleJob","kubeflow.org/PyTorchJob","kubeflow.org/TFJob","kubeflow.org/XGBoostJob","leaderworkerset.x-k8s.io/LeaderWorkerSet","ray.io/RayCluster","ray.io/RayJob","ray.io/RayService","sparkoperator.k8s.io/SparkApplication","trainer.kubeflow.org/TrainJob"])
        ? '''' : object.metadata.?annotations[?''gpuwarden.dev/bumped''].orValue('''')) != '''' && (oldObject == null || (object.kind
        != ''Pod'' && object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && o.apiVersion.split(''/'')[0]
        + ''/'' + o.kind in ["batch.volcano.sh/Job","batch/Job","jobset.x-k8s.io/JobSet","kubeflow.org/JAXJob","kubeflow.org/MPIJob","kubeflow.org/PaddleJob","kubeflow.org/PyTorchJob","kubeflow.org/TFJob","kubeflow.org/XGBoostJob","leaderworkerset.x-k8s.io/LeaderWorkerSet","ray.io/RayCluster","ray.io/RayJob","ray.io/RayService","sparkoperator.k8s.io/SparkApplication","trainer.kubeflow.org/TrainJob"])
        ? '''' : object.metadata.?annotations[?''gpuwarden.dev/bumped''].orValue('''')) != (oldObject.kind != ''Pod'' && oldObject.metadata.?ownerReferences.orValue([]).exists(o,
        o.?controller.orValue(false) && o.apiVersion.split(''/'')[0] + ''/'' + o.kind in ["batch.volcano.sh/Job","batch/Job","jobset.x-k8s.io/JobSet","kubeflow.org/JAXJob","kubeflow.org/MPIJob","kubeflow.org/PaddleJob","kubeflow.org/PyTorchJob","kubeflow.org/TFJob","kubeflow.org/XGBoostJob","leaderworkerset.x-k8s.io/LeaderWorkerSet","ray.io/RayCluster","ray.io/RayJob","ray.io/RayService","sparkoperator.k8s.io/SparkApplication","trainer.kubeflow.org/TrainJob"])
        ? '''' : oldObject.metadata.?annotations[?''gpuwarden.dev/bumped''].orValue('''')))) || authorizer.group(''gpuwarden.dev'').resource(''fairshares'').check(''release'').allowed())
        && (!(oldObject != null && object.metadata.?annotations[?''gpuwarden.dev/priority''].orValue('''') != '''' && object.metadata.?annotations[?''gpuwarden.dev/priority''].orValue('''')
        != oldObject.metadata.?annotations[?''gpuwarden.dev/priority''].orValue('''')) || object.metadata.?annotations[?''gpuwarden.dev/priority''].orValue('''').matches(''^([-+]?[0-9]{1,10})$''))
        && (!(oldObject != null && object.metadata.?annotations[?''gpuwarden.dev/paused''].orValue('''') != '''' && object.metadata.?annotations[?''gpuwarden.dev/paused''].orValue('''')
        != oldObject.metadata.?annotations[?''gpuwarden.dev/paused''].orValue('''')) || object.metadata.?annotations[?''gpuwarden.dev/paused''].orValue('''').matches(''^([Tt]rue|TRUE|[Ff]alse|FALSE)$''))
        && (!(oldObject != null && object.metadata.?annotations[?''gpuwarden.dev/expected-runtime''].orValue('''') != ''''
        && object.metadata.?annotations[?''gpuwarden.dev/expected-runtime''].orValue('''') != oldObject.metadata.?annotations[?''gpuwarden.dev/expected-runtime''].orValue(''''))
        || object.metadata.?annotations[?''gpuwarden.dev/expected-runtime''].orValue('''').matches(''^(([0-9]{1,6}([.][0-9]{1,3})?[dhms]){1,4})$'')))'
    validations:
    - expression: '!((oldObject != null && object.metadata.?annotations[?''gpuwarden.dev/grant''].orValue('''') != '''' &&
        object.metadata.?annotations[?''gpuwarden.dev/grant''].orValue('''') != oldObject.metadata.?annotations[?''gpuwarden.dev/grant''].orValue(''''))
        || (oldObject != null && object.metadata.?annotations[?''gpuwarden.dev/released-with''].orValue('''') != '''' && object.metadata.?annotations[?''gpuwarden.dev/released-with''].orValue('''')
        != oldObject.metadata.?annotations[?''gpuwarden.dev/released-with''].orValue(''''))) || authorizer.group(''gpuwarden.dev'').resource(''fairshares'').check(''release'').allowed()'
      message: only gpuwarden may set the annotations gpuwarden.dev/grant and gpuwarden.dev/released-with
      reason: Forbidden
    - expression: '!((object.kind != ''Pod'' && object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false)
        && o.apiVersion.split(''/'')[0] + ''/'' + o.kind in ["batch.volcano.sh/Job","batch/Job","jobset.x-k8s.io/JobSet","kubeflow.org/JAXJob","kubeflow.org/MPIJob","kubeflow.org/PaddleJob","kubeflow.org/PyTorchJob","kubeflow.org/TFJob","kubeflow.org/XGBoostJob","leaderworkerset.x-k8s.io/LeaderWorkerSet","ray.io/RayCluster","ray.io/RayJob","ray.io/RayService","sparkoperator.k8s.io/SparkApplication","trainer.kubeflow.org/TrainJob"])
        ? '''' : object.metadata.?annotations[?''gpuwarden.dev/bumped''].orValue('''')) != '''' && (oldObject == null || (object.kind
        != ''Pod'' && object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false) && o.apiVersion.split(''/'')[0]
        + ''/'' + o.kind in ["batch.volcano.sh/Job","batch/Job","jobset.x-k8s.io/JobSet","kubeflow.org/JAXJob","kubeflow.org/MPIJob","kubeflow.org/PaddleJob","kubeflow.org/PyTorchJob","kubeflow.org/TFJob","kubeflow.org/XGBoostJob","leaderworkerset.x-k8s.io/LeaderWorkerSet","ray.io/RayCluster","ray.io/RayJob","ray.io/RayService","sparkoperator.k8s.io/SparkApplication","trainer.kubeflow.org/TrainJob"])
        ? '''' : object.metadata.?annotations[?''gpuwarden.dev/bumped''].orValue('''')) != (oldObject.kind != ''Pod'' && oldObject.metadata.?ownerReferences.orValue([]).exists(o,
        o.?controller.orValue(false) && o.apiVersion.split(''/'')[0] + ''/'' + o.kind in ["batch.volcano.sh/Job","batch/Job","jobset.x-k8s.io/JobSet","kubeflow.org/JAXJob","kubeflow.org/MPIJob","kubeflow.org/PaddleJob","kubeflow.org/PyTorchJob","kubeflow.org/TFJob","kubeflow.org/XGBoostJob","leaderworkerset.x-k8s.io/LeaderWorkerSet","ray.io/RayCluster","ray.io/RayJob","ray.io/RayService","sparkoperator.k8s.io/SparkApplication","trainer.kubeflow.org/TrainJob"])
        ? '''' : oldObject.metadata.?annotations[?''gpuwarden.dev/bumped''].orValue('''')))) || authorizer.group(''gpuwarden.dev'').resource(''fairshares'').check(''release'').allowed()'
      message: only those with the verb `release` on fairshares may set the annotation gpuwarden.dev/bumped
      reason: Forbidden
    - expression: '!(oldObject != null && object.metadata.?annotations[?''gpuwarden.dev/priority''].orValue('''') != ''''
        && object.metadata.?annotations[?''gpuwarden.dev/priority''].orValue('''') != oldObject.metadata.?annotations[?''gpuwarden.dev/priority''].orValue(''''))
        || object.metadata.?annotations[?''gpuwarden.dev/priority''].orValue('''').matches(''^([-+]?[0-9]{1,10})$'')'
      message: gpuwarden.dev/priority must be a whole number, such as "100"
      reason: Forbidden
    - expression: '!(oldObject != null && object.metadata.?annotations[?''gpuwarden.dev/paused''].orValue('''') != '''' &&
        object.metadata.?annotations[?''gpuwarden.dev/paused''].orValue('''') != oldObject.metadata.?annotations[?''gpuwarden.dev/paused''].orValue(''''))
        || object.metadata.?annotations[?''gpuwarden.dev/paused''].orValue('''').matches(''^([Tt]rue|TRUE|[Ff]alse|FALSE)$'')'
      message: gpuwarden.dev/paused must be "true" or "false"
      reason: Forbidden
    - expression: '!(oldObject != null && object.metadata.?annotations[?''gpuwarden.dev/expected-runtime''].orValue('''')
        != '''' && object.metadata.?annotations[?''gpuwarden.dev/expected-runtime''].orValue('''') != oldObject.metadata.?annotations[?''gpuwarden.dev/expected-runtime''].orValue(''''))
        || object.metadata.?annotations[?''gpuwarden.dev/expected-runtime''].orValue('''').matches(''^(([0-9]{1,6}([.][0-9]{1,3})?[dhms]){1,4})$'')'
      message: gpuwarden.dev/expected-runtime must be a duration, such as "6h" or "1h30m"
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
