image:
  # Required: where you have pushed the image of packaging/Containerfile.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# Folders of each node, one on each disk, that hold nothing but Spark's files. The service keeps
# its state in the first.
localDirs:
  - /var/lib/spark-local
# Whether an init container, running as root, makes them and gives them to the user below.
# If not, they must exist.
prepareLocalDirs: true

# The user and group of both the service and the executors.
user: 185
group: 185

# The service listens on these ports of its node's address.
port: 7337
metrics:
  port: 9337
  # Whether the pods get the prometheus.io annotations.
  annotate: true
# Whether the nodes' first address is one of IPv6.
ipv6: false

# The namespaces in which applications run, besides the release's own. They must exist. Each gets
# the secret and the executors' pod template.
sparkNamespaces: []

auth:
  enabled: true
  # A Secret of your own, in the release's namespace and each of sparkNamespaces. Its key `secret`
  # holds any bytes, and its key `secret.base64` their Base64 text. By default the chart makes one.
  existingSecret: ""

cleaner:
  # Whether to delete the files of applications that have no pods left. It lets the service list
  # the pods of all namespaces.
  enabled: false
  # Only log what would be deleted.
  dryRun: false
  grace: 5m
  # For an application that was never seen with a driver pod. "0" is for ever.
  graceWithoutDriverPod: 24h
  interval: 30s

# Settings that the service and the applications share, such as spark.network.crypto.enabled.
sparkConf: {}
# Settings of the service alone, such as spark.emberwire.diskThreads. Give numbers in quotes.
serviceConf: {}

# These two hold for the executors too, which cannot run where the service does not.
nodeSelector: {}
tolerations: []

priorityClassName: system-node-critical
podAnnotations: {}
# The page cache that the service fills counts against a memory limit, so there is none.
resources:
  requests:
    cpu: 250m
    memory: 256Mi
