image:
  # Build it from the Dockerfile, and push it to where your nodes pull from.
  repository: gpuwarden
  # Default: the chart's appVersion.
  tag: ""
  # Such as sha256:0123...; wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# While no replica answers, admit GPU workloads and all ResourceClaims unchecked, instead of refusing them.
failOpen: false
# Never checked, besides kube-system, kube-public, kube-node-lease and gpuwarden's own.
exemptNamespaces: []
# Nor are namespaces with one of these labels, each KEY or KEY=VALUE. Only administrators may then set such a label.
exemptNamespaceLabels: []
# DeviceClasses, such as network cards', whose claims and templates are admitted while no replica answers.
bypassDeviceClasses: []
# Prefixes of extended resource names to check, besides gpu.intel.com/, intel.com/gpu, nvidia.com/ and amd.com/.
resourcePrefixes: []
# Let gpuwarden stop pods: for policies that say `Evict`, and to requeue what it has released and cannot run.
eviction: true
# For the idle pod that holds a reserved node. Default: Kubernetes' pause image. A hold works even if it cannot be pulled.
guardImage: ""
logLevel: info
viewPolicies:
  # Bind the ClusterRole gpuwarden-view-policies to every authenticated user.
  allUsers: false
# With --force-conflicts, drop what AKS has added to the webhooks' selectors. See AKS in docs/reference/platforms.md.
resetSelectors: false

replicas: 2
# See Sizing in docs/performance.md. A CPU limit would throttle admission.
resources:
  requests: {cpu: 250m, memory: 512Mi}
# Default: the chart's own class, the highest below the system classes.
priorityClassName: ""
# For control planes that cannot reach pod addresses.
hostNetwork: false
port: 8443
nodeSelector: {}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

certManager:
  # Take the certificate from cert-manager. Otherwise gpuwarden makes and renews its own.
  enabled: false
  # Default: a CA that the chart has cert-manager make.
  issuerRef: {}

clientCertificate:
  # A ConfigMap with the key ca.crt. If set, only clients with a certificate of that CA may send reviews.
  caConfigMap: ""
  # The common names or DNS names to accept. Default: any.
  names: []

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may connect: the API servers and Prometheus. Default: anyone, on `port` only.
  from: []

# The next two need the Prometheus Operator. Their labels are for its selectors.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

cleanup:
  # After `helm uninstall`, run a Job that removes gpuwarden's gates and guard pods.
  enabled: true
