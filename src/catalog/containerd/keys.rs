//! The names in containerd's configuration, from the source of 1.7, 2.0, 2.1, 2.3 and the beta of 2.4.

pub struct Table {
    /// Lists of keys, separated by spaces. What may stand below these keys is not known.
    keys: &'static [&'static str],
    /// The inner tables by name, where `*` stands for any name.
    tables: &'static [(&'static str, &'static Table)],
}

impl Table {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        let keys = self.keys.iter().flat_map(|list| list.split_whitespace());
        keys.chain(self.tables.iter().map(|(name, _)| *name))
    }

    pub fn inner(&self, name: &str) -> Option<&'static Self> {
        let mut tables = self.tables.iter();
        tables.find_map(|(key, table)| (*key == name || *key == "*").then_some(*table))
    }
}

macro_rules! table {
    ([$($keys:expr),*] $(, $name:literal => $table:expr)*) => {
        Table { keys: &[$($keys),*], tables: &[$(($name, &$table)),*] }
    };
}

pub const ROOT: Table = table!(
    ["version root state temp plugin_dir disabled_plugins required_plugins plugins oom_score timeouts imports"],
    "grpc" => table!(["address tcp_address tcp_tls_ca tcp_tls_cert tcp_tls_key tcp_tls_common_name uid gid \
                       max_recv_message_size max_send_message_size"]),
    "ttrpc" => table!(["address uid gid"]),
    "debug" => table!(["address uid gid level format log_trace_id"]),
    "metrics" => table!(["address grpc_histogram"]),
    "cgroup" => table!(["path"]),
    "proxy_plugins" => table!([], "*" => table!(["type address platform exports capabilities"])),
    "stream_processors" => table!([], "*" => table!(["accepts returns path args env"]))
);

pub const RUNC_OPTIONS: Table = table!([
    "BinaryName CriuImagePath CriuPath CriuWorkPath IoGid IoUid NoNewKeyring NoPivotRoot Root ShimCgroup \
     SystemdCgroup TaskApiAddress TaskApiVersion"
]);

const SERVER_KEYS: &str = "disable_tcp_service enable_tls_streaming stream_idle_timeout stream_server_address \
    stream_server_port x509_key_pair_streaming";
const RUNTIME_KEYS: &str = "cdi_spec_dirs device_ownership_from_security_context disable_apparmor disable_cgroup \
    disable_hugetlb_controller disable_proc_mount drain_exec_sync_io_timeout enable_cdi enable_criu \
    enable_experimental_restore_via_create enable_selinux enable_unprivileged_icmp enable_unprivileged_ports \
    ignore_deprecation_warnings ignore_image_defined_volumes max_container_log_line_size \
    netns_mounts_under_state_dir restrict_oom_score_adj selinux_category_range stats_collect_period \
    stats_retention_period tolerate_missing_hugetlb_controller unset_seccomp_profile";
const IMAGE_KEYS: &str = "image_decryption image_pull_progress_timeout image_pull_with_sync_fs \
    max_concurrent_downloads stats_collect_period";
const SNAPSHOT_KEYS: &str = "snapshotter disable_snapshot_annotations discard_unpacked_layers";
const HANDLER_KEYS: &str =
    "default_runtime_name ignore_blockio_not_enabled_errors ignore_rdt_not_enabled_errors";

const CNI: Table = table!([
    "bin_dir bin_dirs conf_dir conf_template ip_pref max_conf_num setup_serially use_internal_loopback"
]);
const RUNTIMES: Table = table!([], "*" => table!([
    "base_runtime_spec cgroup_writable cni_conf_dir cni_max_conf_num container_annotations \
     disable_pause_image_pull io_type options pod_annotations privileged_without_host_devices \
     privileged_without_host_devices_all_devices_allowed runtime_engine runtime_path runtime_root runtime_type \
     sandbox_mode sandboxer snapshotter"
]));
const REGISTRY: Table = table!(
    ["auths config_path headers"],
    "configs" => table!([], "*" => table!([],
        "auth" => table!(["username password auth identitytoken"]),
        "tls" => table!(["insecure_skip_verify ca_file cert_file key_file"])
    )),
    "mirrors" => table!([], "*" => table!(["endpoint"]))
);

/// Format 2 has all of CRI in one plugin.
const CRI: Table = table!(
    [SERVER_KEYS, RUNTIME_KEYS, IMAGE_KEYS, "sandbox_image systemd_cgroup"],
    "cni" => CNI,
    "registry" => REGISTRY,
    "containerd" => table!(
        [HANDLER_KEYS, SNAPSHOT_KEYS, "default_runtime no_pivot untrusted_workload_runtime"],
        "runtimes" => RUNTIMES
    )
);
const CRI_SERVER: Table = table!([SERVER_KEYS]);
const CRI_RUNTIME: Table = table!(
    [RUNTIME_KEYS],
    "cni" => CNI,
    "containerd" => table!([HANDLER_KEYS], "runtimes" => RUNTIMES)
);
const CRI_IMAGES: Table = table!(
    [IMAGE_KEYS, SNAPSHOT_KEYS, "concurrent_layer_fetch_buffer pinned_images runtime_platforms use_local_image_pull"],
    "registry" => REGISTRY
);

/// Returns the keys of a plugin that serves Kubernetes. `is_split` is true from format 3 on, where CRI is three
/// plugins.
pub fn of_plugin(name: &str, is_split: bool) -> Option<&'static Table> {
    match name {
        "io.containerd.grpc.v1.cri" if is_split => Some(&CRI_SERVER),
        "io.containerd.grpc.v1.cri" => Some(&CRI),
        "io.containerd.cri.v1.runtime" => Some(&CRI_RUNTIME),
        "io.containerd.cri.v1.images" => Some(&CRI_IMAGES),
        _ => None,
    }
}

/// Each type of plugin, with the names of those that take settings.
pub const PLUGINS: [(&str, &str); 32] = [
    ("io.containerd.content.v1", "content"),
    ("io.containerd.cri.v1", "images runtime"),
    ("io.containerd.differ.v1", "erofs walking"),
    ("io.containerd.event.v1", "exchange"),
    ("io.containerd.gc.v1", "scheduler"),
    ("io.containerd.grpc.v1", "cri"),
    ("io.containerd.http.v1", ""),
    ("io.containerd.image-verifier.v1", "bindir"),
    ("io.containerd.internal.v1", "opt restart tracing"),
    ("io.containerd.lease.v1", "manager"),
    ("io.containerd.metadata.v1", "bolt"),
    ("io.containerd.metrics.v1", "grpc-prometheus"),
    ("io.containerd.monitor.container.v1", "restart"),
    ("io.containerd.monitor.task.v1", "cgroups"),
    ("io.containerd.monitor.v1", "cgroups"),
    ("io.containerd.mount-handler.v1", "erofs"),
    ("io.containerd.mount-manager.v1", "bolt"),
    ("io.containerd.nri.v1", "nri"),
    ("io.containerd.podsandbox.controller.v1", "podsandbox"),
    ("io.containerd.runtime.v1", "linux"),
    ("io.containerd.runtime.v2", "shim task"),
    (
        "io.containerd.sandbox.controller.v1",
        "local podsandbox shim",
    ),
    ("io.containerd.sandbox.store.v1", "local"),
    (
        "io.containerd.server.v1",
        "debug grpc grpc-tcp metrics ttrpc",
    ),
    ("io.containerd.service.v1", "diff-service tasks-service"),
    ("io.containerd.shim.v1", "manager"),
    (
        "io.containerd.snapshotter.v1",
        "aufs blockfile btrfs devmapper erofs native overlayfs zfs",
    ),
    ("io.containerd.streaming.v1", "manager"),
    ("io.containerd.tracing.processor.v1", "otlp"),
    ("io.containerd.transfer.v1", "local"),
    ("io.containerd.ttrpc.v1", "otelttrpc"),
    ("io.containerd.warning.v1", "deprecations"),
];
