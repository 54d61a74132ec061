# A made-up cluster: two Intel i915 nodes and two time-sliced L4 nodes by device plugin,
# three H100 nodes by DRA, and one A100 with MIG.
apiVersion: v1
kind: Namespace
metadata: {name: team-a}
---
apiVersion: v1
kind: Namespace
metadata: {name: team-b}
---
apiVersion: v1
kind: Namespace
metadata: {name: ml-prod}
---
apiVersion: v1
kind: Namespace
metadata: {name: media}
---
apiVersion: v1
kind: Namespace
metadata: {name: vision}
---
apiVersion: v1
kind: Namespace
metadata: {name: blue}
---
apiVersion: v1
kind: Namespace
metadata: {name: green}
---
apiVersion: v1
kind: Namespace
metadata: {name: speech}
---
apiVersion: v1
kind: Namespace
metadata: {name: notebooks}
---
apiVersion: v1
kind: Namespace
metadata: {name: ci}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.nvidia.com}
spec:
  selectors:
  - cel:
      expression: device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == "gpu"
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: mig.nvidia.com}
spec:
  selectors:
  - cel:
      expression: device.driver == "gpu.nvidia.com" && device.attributes["gpu.nvidia.com"].type == "mig"
---
apiVersion: v1
kind: Node
metadata: {name: intel-1, labels: {kubernetes.io/hostname: intel-1, pool: media}}
status:
  capacity: {cpu: '32', memory: 128Gi, pods: '110', gpu.intel.com/i915: '4'}
  allocatable: {cpu: '32', memory: 128Gi, pods: '110', gpu.intel.com/i915: '4'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Node
metadata: {name: intel-2, labels: {kubernetes.io/hostname: intel-2, pool: media, example.com/maintenance: monthly}}
status:
  capacity: {cpu: '32', memory: 128Gi, pods: '110', gpu.intel.com/i915: '4'}
  allocatable: {cpu: '32', memory: 128Gi, pods: '110', gpu.intel.com/i915: '4'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Node
metadata:
  name: l4-1
  labels:
    kubernetes.io/hostname: l4-1
    pool: inference
    nvidia.com/gpu.product: NVIDIA-L4
    nvidia.com/gpu.count: '4'
    nvidia.com/gpu.replicas: '4'
    nvidia.com/gpu.sharing-strategy: time-slicing
status:
  capacity: {cpu: '32', memory: 128Gi, pods: '110', nvidia.com/gpu.shared: '16'}
  allocatable: {cpu: '32', memory: 128Gi, pods: '110', nvidia.com/gpu.shared: '16'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Node
metadata:
  name: l4-2
  labels:
    kubernetes.io/hostname: l4-2
    pool: inference
    nvidia.com/gpu.product: NVIDIA-L4
    nvidia.com/gpu.count: '4'
    nvidia.com/gpu.replicas: '4'
    nvidia.com/gpu.sharing-strategy: time-slicing
status:
  capacity: {cpu: '32', memory: 128Gi, pods: '110', nvidia.com/gpu.shared: '16'}
  allocatable: {cpu: '32', memory: 128Gi, pods: '110', nvidia.com/gpu.shared: '16'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: v1
kind: Node
metadata:
  name: h100-1
  labels:
    kubernetes.io/hostname: h100-1
    pool: training
    example.com/rack: a
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
status:
  capacity: {cpu: '64', memory: 512Gi, pods: '110'}
  allocatable: {cpu: '64', memory: 512Gi, pods: '110'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: h100-1-gpu.nvidia.com}
spec:
  driver: gpu.nvidia.com
  nodeName: h100-1
  pool: {name: h100-1, generation: 1, resourceSliceCount: 1}
  devices:
  - name: gpu-0
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-6513270e-269e-0d37-f2a7-4de452e6b438}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:00'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-1
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-d23f0824-128b-2f33-0c5c-7fd0a6a3a450}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:00'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-2
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-9531985d-5d9d-c9f8-1818-e811892f902b}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:00'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-3
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-36f675cc-81e7-4ef5-e8e2-5d940ed90475}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:00'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-4
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-6b0d549b-6f03-675a-1600-a35a099950d8}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:10'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-5
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-8d116ece-1738-f7d9-3d9c-172411e20b8f}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:10'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-6
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-90c192cf-d3ac-94af-0f21-ddb66cad4a26}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:10'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-7
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-a170b338-3926-3059-f28c-105d1fb17c23}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:10'}
    capacity: {memory: {value: 80Gi}}
---
apiVersion: v1
kind: Node
metadata:
  name: h100-2
  labels:
    kubernetes.io/hostname: h100-2
    pool: training
    example.com/rack: b
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
status:
  capacity: {cpu: '64', memory: 512Gi, pods: '110'}
  allocatable: {cpu: '64', memory: 512Gi, pods: '110'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: h100-2-gpu.nvidia.com}
spec:
  driver: gpu.nvidia.com
  nodeName: h100-2
  pool: {name: h100-2, generation: 1, resourceSliceCount: 1}
  devices:
  - name: gpu-0
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-0fd630f1-f29d-0da9-953f-48f1a09f76b5}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:00'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-1
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-0cb1e29c-658c-da14-95e6-0af593bd04cf}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:00'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-2
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-8e81973e-0bec-d7b0-3898-d190f9ebdacc}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:00'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-3
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-6b4cb242-4a23-d596-2217-beaddbc496cb}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:00'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-4
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-92276658-1e27-a1c0-8a6a-63ec24ede6a4}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:10'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-5
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-ae97ba94-d0ed-a82f-8f6d-05584ef8aa38}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:10'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-6
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-923a7369-94e3-bf91-1a61-dbe22e44158b}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:10'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-7
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-18f135d2-5f55-7203-3018-50c5a38fd547}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:10'}
    capacity: {memory: {value: 80Gi}}
---
apiVersion: v1
kind: Node
metadata:
  name: h100-3
  labels:
    kubernetes.io/hostname: h100-3
    pool: training
    example.com/rack: b
    nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
status:
  capacity: {cpu: '64', memory: 512Gi, pods: '110'}
  allocatable: {cpu: '64', memory: 512Gi, pods: '110'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: h100-3-gpu.nvidia.com}
spec:
  driver: gpu.nvidia.com
  nodeName: h100-3
  pool: {name: h100-3, generation: 1, resourceSliceCount: 1}
  devices:
  - name: gpu-0
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-907a70c3-1012-f037-b64c-e4228c38fb29}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:00'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-1
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-7f150524-34b9-b5df-9e77-69b10f4205b4}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:00'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-2
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-c6f87718-6d76-b07e-881e-d162ae2eb154}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:00'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-3
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-ec66a787-95e7-61d1-7731-af10506bf2ef}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:00'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-4
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-3f98e277-4cbd-87ad-5c90-a9587403e430}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:10'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-5
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-c7a2ea20-b2f1-4c94-2e05-319acb5c7427}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:10'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-6
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-4cdd2055-930d-6eaf-14f4-733f3e7d1bfb}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:10'}
    capacity: {memory: {value: 80Gi}}
  - name: gpu-7
    attributes:
      type: {string: gpu}
      productName: {string: NVIDIA H100 80GB HBM3}
      uuid: {string: GPU-57ee05cd-e009-02c7-7ebf-f20686734721}
      resource.kubernetes.io/pcieRoot: {string: 'pci0000:10'}
    capacity: {memory: {value: 80Gi}}
---
apiVersion: v1
kind: Node
metadata: {name: a100-1, labels: {kubernetes.io/hostname: a100-1, pool: inference}}
status:
  capacity: {cpu: '32', memory: 128Gi, pods: '110'}
  allocatable: {cpu: '32', memory: 128Gi, pods: '110'}
  conditions:
  - {type: Ready, status: 'True'}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: a100-1-gpu.nvidia.com}
spec:
  driver: gpu.nvidia.com
  nodeName: a100-1
  pool: {name: a100-1, generation: 1, resourceSliceCount: 1}
  devices:
  - name: gpu-0-mig-1g5gb-0
    attributes:
      type: {string: mig}
      profile: {string: 1g.5gb}
      parentUUID: {string: GPU-9be4bcfc-49b6-4a08-72e6-cc3ababced20}
      productName: {string: NVIDIA A100-SXM4-40GB}
    consumesCounters:
    - counterSet: gpu-0
      counters: {compute: {value: '1'}, memory: {value: 5Gi}, slice-0: {value: '1'}}
  - name: gpu-0-mig-1g5gb-1
    attributes:
      type: {string: mig}
      profile: {string: 1g.5gb}
      parentUUID: {string: GPU-9be4bcfc-49b6-4a08-72e6-cc3ababced20}
      productName: {string: NVIDIA A100-SXM4-40GB}
    consumesCounters:
    - counterSet: gpu-0
      counters: {compute: {value: '1'}, memory: {value: 5Gi}, slice-1: {value: '1'}}
  - name: gpu-0-mig-1g5gb-2
    attributes:
      type: {string: mig}
      profile: {string: 1g.5gb}
      parentUUID: {string: GPU-9be4bcfc-49b6-4a08-72e6-cc3ababced20}
      productName: {string: NVIDIA A100-SXM4-40GB}
    consumesCounters:
    - counterSet: gpu-0
      counters: {compute: {value: '1'}, memory: {value: 5Gi}, slice-2: {value: '1'}}
  - name: gpu-0-mig-1g5gb-3
    attributes:
      type: {string: mig}
      profile: {string: 1g.5gb}
      parentUUID: {string: GPU-9be4bcfc-49b6-4a08-72e6-cc3ababced20}
      productName: {string: NVIDIA A100-SXM4-40GB}
    consumesCounters:
    - counterSet: gpu-0
      counters: {compute: {value: '1'}, memory: {value: 5Gi}, slice-3: {value: '1'}}
  - name: gpu-0-mig-1g5gb-4
    attributes:
      type: {string: mig}
      profile: {string: 1g.5gb}
      parentUUID: {string: GPU-9be4bcfc-49b6-4a08-72e6-cc3ababced20}
      productName: {string: NVIDIA A100-SXM4-40GB}
    consumesCounters:
    - counterSet: gpu-0
      counters: {compute: {value: '1'}, memory: {value: 5Gi}, slice-4: {value: '1'}}
  - name: gpu-0-mig-1g5gb-5
    attributes:
      type: {string: mig}
      profile: {string: 1g.5gb}
      parentUUID: {string: GPU-9be4bcfc-49b6-4a08-72e6-cc3ababced20}
      productName: {string: NVIDIA A100-SXM4-40GB}
    consumesCounters:
    - counterSet: gpu-0
      counters: {compute: {value: '1'}, memory: {value: 5Gi}, slice-5: {value: '1'}}
  - name: gpu-0-mig-1g5gb-6
    attributes:
      type: {string: mig}
      profile: {string: 1g.5gb}
      parentUUID: {string: GPU-9be4bcfc-49b6-4a08-72e6-cc3ababced20}
      productName: {string: NVIDIA A100-SXM4-40GB}
    consumesCounters:
    - counterSet: gpu-0
      counters: {compute: {value: '1'}, memory: {value: 5Gi}, slice-6: {value: '1'}}
  - name: gpu-0-mig-2g10gb-0
    attributes:
      type: {string: mig}
      profile: {string: 2g.10gb}
      parentUUID: {string: GPU-9be4bcfc-49b6-4a08-72e6-cc3ababced20}
      productName: {string: NVIDIA A100-SXM4-40GB}
    consumesCounters:
    - counterSet: gpu-0
      counters: {compute: {value: '2'}, memory: {value: 10Gi}, slice-0: {value: '1'}, slice-1: {value: '1'}}
  - name: gpu-0-mig-2g10gb-2
    attributes:
      type: {string: mig}
      profile: {string: 2g.10gb}
      parentUUID: {string: GPU-9be4bcfc-49b6-4a08-72e6-cc3ababced20}
      productName: {string: NVIDIA A100-SXM4-40GB}
    consumesCounters:
    - counterSet: gpu-0
      counters: {compute: {value: '2'}, memory: {value: 10Gi}, slice-2: {value: '1'}, slice-3: {value: '1'}}
  - name: gpu-0-mig-2g10gb-4
    attributes:
      type: {string: mig}
      profile: {string: 2g.10gb}
      parentUUID: {string: GPU-9be4bcfc-49b6-4a08-72e6-cc3ababced20}
      productName: {string: NVIDIA A100-SXM4-40GB}
    consumesCounters:
    - counterSet: gpu-0
      counters: {compute: {value: '2'}, memory: {value: 10Gi}, slice-4: {value: '1'}, slice-5: {value: '1'}}
  - name: gpu-0-mig-3g20gb-0
    attributes:
      type: {string: mig}
      profile: {string: 3g.20gb}
      parentUUID: {string: GPU-9be4bcfc-49b6-4a08-72e6-cc3ababced20}
      productName: {string: NVIDIA A100-SXM4-40GB}
    consumesCounters:
    - counterSet: gpu-0
      counters: {compute: {value: '3'}, memory: {value: 20Gi}, slice-0: {value: '1'}, slice-1: {value: '1'}, slice-2: {
          value: '1'}, slice-3: {value: '1'}}
  - name: gpu-0-mig-3g20gb-4
    attributes:
      type: {string: mig}
      profile: {string: 3g.20gb}
      parentUUID: {string: GPU-9be4bcfc-49b6-4a08-72e6-cc3ababced20}
      productName: {string: NVIDIA A100-SXM4-40GB}
    consumesCounters:
    - counterSet: gpu-0
      counters: {compute: {value: '3'}, memory: {value: 20Gi}, slice-4: {value: '1'}, slice-5: {value: '1'}, slice-6: {
          value: '1'}, slice-7: {value: '1'}}
  - name: gpu-0-mig-7g40gb-0
    attributes:
      type: {string: mig}
      profile: {string: 7g.40gb}
      parentUUID: {string: GPU-9be4bcfc-49b6-4a08-72e6-cc3ababced20}
      productName: {string: NVIDIA A100-SXM4-40GB}
    consumesCounters:
    - counterSet: gpu-0
      counters: {compute: {value: '7'}, memory: {value: 40Gi}, slice-0: {value: '1'}, slice-1: {value: '1'}, slice-2: {
          value: '1'}, slice-3: {value: '1'}, slice-4: {value: '1'}, slice-5: {value: '1'}, slice-6: {value: '1'}, slice-7: {
          value: '1'}}
  sharedCounters:
  - name: gpu-0
    counters: {compute: {value: '7'}, memory: {value: 40Gi}, slice-0: {value: '1'}, slice-1: {value: '1'}, slice-2: {value: '1'},
      slice-3: {value: '1'}, slice-4: {value: '1'}, slice-5: {value: '1'}, slice-6: {value: '1'}, slice-7: {value: '1'}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: finetune, namespace: team-a}
spec:
  devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com, count: 6}}]}
status:
  allocation:
    devices:
      results:
      - {request: gpu, driver: gpu.nvidia.com, pool: h100-1, device: gpu-0}
      - {request: gpu, driver: gpu.nvidia.com, pool: h100-1, device: gpu-1}
      - {request: gpu, driver: gpu.nvidia.com, pool: h100-1, device: gpu-2}
      - {request: gpu, driver: gpu.nvidia.com, pool: h100-1, device: gpu-3}
      - {request: gpu, driver: gpu.nvidia.com, pool: h100-1, device: gpu-4}
      - {request: gpu, driver: gpu.nvidia.com, pool: h100-1, device: gpu-5}
    nodeSelector:
      nodeSelectorTerms:
      - {matchFields: [{key: metadata.name, operator: In, values: [h100-1]}]}
---
apiVersion: v1
kind: Pod
metadata: {name: finetune, namespace: team-a}
spec:
  containers:
  - {name: main, image: app, resources: {claims: [{name: finetune}]}}
  resourceClaims:
  - {name: finetune, resourceClaimName: finetune}
  nodeName: h100-1
status: {phase: Running}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: eval, namespace: team-b}
spec:
  devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com, count: 2}}]}
status:
  allocation:
    devices:
      results:
      - {request: gpu, driver: gpu.nvidia.com, pool: h100-2, device: gpu-0}
      - {request: gpu, driver: gpu.nvidia.com, pool: h100-2, device: gpu-1}
    nodeSelector:
      nodeSelectorTerms:
      - {matchFields: [{key: metadata.name, operator: In, values: [h100-2]}]}
---
apiVersion: v1
kind: Pod
metadata: {name: eval, namespace: team-b}
spec:
  containers:
  - {name: main, image: app, resources: {claims: [{name: eval}]}}
  resourceClaims:
  - {name: eval, resourceClaimName: eval}
  nodeName: h100-2
status: {phase: Running}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: embed, namespace: team-b}
spec:
  devices:
    requests:
    - name: gpu
      exactly:
        deviceClassName: mig.nvidia.com
        count: 1
        selectors:
        - {cel: {expression: 'device.attributes["gpu.nvidia.com"].profile == "2g.10gb"'}}
status:
  allocation:
    devices:
      results:
      - {request: gpu, driver: gpu.nvidia.com, pool: a100-1, device: gpu-0-mig-2g10gb-0}
    nodeSelector:
      nodeSelectorTerms:
      - {matchFields: [{key: metadata.name, operator: In, values: [a100-1]}]}
---
apiVersion: v1
kind: Pod
metadata: {name: embed, namespace: team-b}
spec:
  containers:
  - {name: main, image: app, resources: {claims: [{name: embed}]}}
  resourceClaims:
  - {name: embed, resourceClaimName: embed}
  nodeName: a100-1
status: {phase: Running}
---
apiVersion: v1
kind: Pod
metadata: {name: transcode, namespace: media}
spec:
  containers:
  - {name: main, image: app, resources: {limits: {gpu.intel.com/i915: '2'}}}
  nodeName: intel-1
status: {phase: Running}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: two-gpus, namespace: team-a}
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly: {deviceClassName: gpu.nvidia.com, count: 2}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: sweep-1, namespace: team-a}
spec:
  devices:
    requests:
    - name: gpu
      exactly: {deviceClassName: gpu.nvidia.com, count: 4}
---
apiVersion: v1
kind: Pod
metadata: {name: sweep-1, namespace: team-a, creationTimestamp: '2026-12-01T09:05:00Z'}
spec:
  containers:
  - name: main
    image: app
    resources:
      claims:
      - {name: sweep-1}
  resourceClaims:
  - {name: sweep-1, resourceClaimName: sweep-1}
  schedulingGates:
  - {name: gpuwarden.dev/queue}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: sweep-2, namespace: team-a}
spec:
  devices:
    requests:
    - name: gpu
      exactly: {deviceClassName: gpu.nvidia.com, count: 4}
---
apiVersion: v1
kind: Pod
metadata: {name: sweep-2, namespace: team-a, creationTimestamp: '2026-12-01T09:06:00Z'}
spec:
  containers:
  - name: main
    image: app
    resources:
      claims:
      - {name: sweep-2}
  resourceClaims:
  - {name: sweep-2, resourceClaimName: sweep-2}
  schedulingGates:
  - {name: gpuwarden.dev/queue}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {name: pretrain, namespace: team-b}
spec:
  devices:
    requests:
    - name: gpu
      exactly: {deviceClassName: gpu.nvidia.com, count: 8}
---
apiVersion: v1
kind: Pod
metadata: {name: pretrain, namespace: team-b, creationTimestamp: '2026-12-01T09:20:00Z'}
spec:
  containers:
  - name: main
    image: app
    resources:
      claims:
      - {name: pretrain}
  resourceClaims:
  - {name: pretrain, resourceClaimName: pretrain}
  schedulingGates:
  - {name: gpuwarden.dev/queue}
